"""A molecule's structure as SVG, where RDKit is installed."""

from importlib.util import find_spec

from markupsafe import Markup

_LONGEST_SMILES = 400
_WIDTH, _HEIGHT = 260, 110
# Middle tones, which show on a light page and on a dark one. Other atoms take the text's colour.
_COLOURS = {
    7: (0.30, 0.48, 0.95),
    8: (0.90, 0.30, 0.30),
    15: (0.88, 0.50, 0.15),
    16: (0.76, 0.60, 0.05),
    **dict.fromkeys((9, 17, 35, 53), (0.13, 0.65, 0.42)),
}


def can_draw_molecules() -> bool:
    return find_spec("rdkit") is not None


def structure_of(smiles: str) -> Markup | None:
    """None for text that is no molecule, or too large a one."""
    from rdkit import Chem, rdBase
    from rdkit.Chem.Draw import rdMolDraw2D

    # RDKit would draw a prefix of some other text as if it were the whole.
    if not (0 < len(smiles) <= _LONGEST_SMILES and smiles.isascii() and smiles.isprintable()):
        return None
    # With no names and no labels, none of the user's text can reach the SVG.
    plain = Chem.SmilesParserParams()
    plain.allowCXSMILES = plain.parseName = False
    with rdBase.BlockLogs():
        if not (molecule := Chem.MolFromSmiles(smiles, plain)):
            return None
        canvas = rdMolDraw2D.MolDraw2DSVG(_WIDTH, _HEIGHT)
        options = canvas.drawOptions()
        options.clearBackground, options.bondLineWidth = False, 1.2
        options.useBWAtomPalette()
        options.updateAtomPalette(_COLOURS)
        canvas.DrawMolecule(molecule)
        canvas.FinishDrawing()
    shapes = canvas.GetDrawingText().partition("<!-- END OF HEADER -->")[2]
    start = f'<svg class="molecule" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">'
    return Markup(start + shapes.replace("#000000", "currentColor"))
