"""Reading vectors from GloVe's text files and from PyTorch's weights, and making them narrower."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.stage_api import SeqassetsError, read_lines
from seqassets.stage_api.columns import Numbers

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# word2vec and fastText put the number of words and the width first.
_HEADER = re.compile(r"\d+ \d+")

Matrix = NDArray[np.float32]


def read_glove(
    path: Path, name: str, words: Sequence[str]
) -> tuple[int, dict[str, NDArray[np.float32]]]:
    """The file's width, and the vector of each of these words that it has."""
    wanted, width, vectors = pa.array(words, pa.string()), 0, {}
    for lines, numbers in _blocks(path, name):
        spaces = pc.count_substring(lines, " ").to_numpy()
        if not (width := width or int(spaces[0])):
            raise _bad_line(name, numbers[0], "has no spaces between its fields")
        # Only the lines that are wanted or that look odd are taken apart.
        first_fields = pc.list_element(pc.split_pattern(lines, " ", max_splits=1), 0)
        for index in np.flatnonzero(np.asarray(pc.is_in(first_fields, wanted)) | (spaces != width)):
            word, vector = _parse(lines[index].as_py(), width, name, numbers[index])
            vectors[word] = vector
    if not width:
        raise SeqassetsError(f"{name} holds no vectors. Set path: to a GloVe text file.")
    return width, {word: vectors[word] for word in words if word in vectors}


def _blocks(path: Path, name: str) -> Iterator[tuple[pa.Array, Numbers]]:
    for lines, numbers in read_lines(path, name):
        lines = pc.ascii_rtrim(lines, " \t\n")
        if len(lines) and numbers[0] == 1 and _HEADER.fullmatch(lines[0].as_py()):
            lines, numbers = lines[1:], numbers[1:]
        if len(lines):
            yield lines, numbers


def _parse(line: str, width: int, name: str, number: int) -> tuple[str, NDArray[np.float32]]:
    word, *fields = line.rsplit(" ", width)
    # A word may hold spaces, as ". . ." does, but one that ends in a number is a longer vector.
    is_longer = " " in word and _NUMBER.fullmatch(word.rpartition(" ")[2])
    if len(fields) < width or is_longer:
        cause = f"has {line.count(' ')} numbers, but the first has {width}"
        raise _bad_line(name, number, cause)
    if wrong := [field for field in fields if not _NUMBER.fullmatch(field)]:
        raise _bad_line(name, number, f'has "{wrong[0][:40]}" in place of a number')
    return word, np.array(fields, np.float32)


def _bad_line(name: str, number: int, cause: str) -> SeqassetsError:
    return SeqassetsError(
        f"{name}, line {number} {cause}. Each line must be a word and then equally many numbers, "
        "with single spaces between them. Mend the file, or download it again."
    )


def read_table(path: Path, name: str) -> Matrix:
    state = _read_state(path, name)
    if list(state) != ["weight"] or state["weight"].ndim != 2:
        raise _unfit(name, state, 'one matrix, "weight", as torch.nn.Embedding has')
    return state["weight"]


def projected(vectors: Matrix, path: Path, name: str) -> Matrix:
    """Through one linear layer, or through two with tanh between, as Diffusion-LM's `down_proj`."""
    state = _read_state(path, name)
    # A whole checkpoint will do.
    own = {k.removeprefix("down_proj."): v for k, v in state.items() if k.startswith("down_proj.")}
    state = own or state
    layers = ["0.", "2."] if "0.weight" in state else [""]
    weights, biases = ({f"{layer}{part}" for layer in layers} for part in ("weight", "bias"))
    if not weights <= state.keys() <= weights | biases:
        raise _unfit(name, state, "a Linear, or a Sequential of Linear, Tanh and Linear")
    for layer in layers:
        weight = state[f"{layer}weight"]
        if weight.shape[1:] != vectors.shape[1:]:
            raise _unfit(name, state, f"a layer that takes {vectors.shape[1]} numbers")
        vectors = vectors @ weight.T + state.get(f"{layer}bias", np.float32(0))
        vectors = vectors if layer == layers[-1] else np.tanh(vectors)
    return vectors


def principal_components(vectors: Matrix, count: int) -> Matrix:
    """The centred vectors along their `count` widest axes."""
    mean = vectors.mean(0, np.float64)
    blocks = (block - mean for block in np.array_split(vectors, len(vectors) // 8192 + 1))
    axes = np.linalg.eigh(sum(block.T @ block for block in blocks))[1][:, ::-1][:, :count]
    # An axis has no direction of its own, and libraries differ in the one that they give.
    axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(count)])
    return np.asarray((vectors - mean.astype(np.float32)) @ axes.astype(np.float32), np.float32)


def _read_state(path: Path, name: str) -> dict[str, Matrix]:
    """What PyTorch or safetensors saved. No code in the file runs."""
    import torch
    from safetensors.torch import load_file

    try:
        with path.open("rb") as file:
            # The content decides, because a file's name is not part of any fingerprint.
            is_safetensors = file.read(9)[8:] == b"{"
            file.seek(0)
            state = (
                load_file(path) if is_safetensors else torch.load(file, "cpu", weights_only=True)
            )
        state = state if isinstance(state, Mapping) else {"weight": state}
        arrays = {str(key): tensor.detach().float().numpy() for key, tensor in state.items()}
    except Exception as error:  # Each format raises types of its own.
        raise SeqassetsError(
            f"{name} does not load as plain tensors ({type(error).__name__}). "
            "Write it with torch.save(module.state_dict(), path)."
        ) from error
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise SeqassetsError(f"{name} holds NaN or infinity. Give weights from another checkpoint.")
    return arrays


def _unfit(name: str, state: Mapping[str, Matrix], wanted: str) -> SeqassetsError:
    held = ", ".join(f"{key} {list(array.shape)}" for key, array in list(state.items())[:5])
    return SeqassetsError(f"{name} holds {held or 'nothing'}. Give the state dict of {wanted}.")
