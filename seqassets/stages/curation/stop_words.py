"""The stop words of languages other than English, from the Stopwords ISO collection."""

import re
from functools import cache

# The codes of three letters that corpora such as FineWeb 2 use, and the two kinds of Norwegian.
_OTHER_CODES: dict[str, str] = dict(
    re.findall(
        r"(\w+):(\w+)",
        """afr:af ara:ar arb:ar ben:bn bre:br bul:bg cat:ca ces:cs cmn:zh dan:da deu:de ekk:et
        ell:el epo:eo est:et eus:eu fas:fa fin:fi fra:fr gle:ga glg:gl guj:gu hau:ha heb:he hin:hi
        hrv:hr hun:hu hye:hy ind:id ita:it jpn:ja kor:ko lat:la lav:lv lit:lt lvs:lv mar:mr msa:ms
        nb:no nld:nl nn:no nno:no nob:no nor:no pes:fa pol:pl por:pt ron:ro rus:ru slk:sk slv:sl
        som:so sot:st spa:es swa:sw swe:sv swh:sw tgl:tl tha:th tur:tr ukr:uk urd:ur vie:vi yor:yo
        zho:zh zsm:ms zul:zu""",
    )
)
# The list for Kurdish is in Arabic script, while the pages that get its code are in Latin script.
_UNFIT = {"ku"}


def main_code(language: str) -> str:
    """`de` for `de`, `de-AT` and `deu_Latn`. A page of no known language counts as English."""
    code = language.lower().replace("_", "-").partition("-")[0]
    return "en" if code in ("", "eng", "english") else _OTHER_CODES.get(code, code)


@cache
def stop_words_of(language: str) -> list[str]:
    """It is empty if the collection has none for this language, in the script that it names."""
    import stopwordsiso

    code = main_code(language)
    listed = set() if code in _UNFIT else stopwordsiso.stopwords(code)
    # Some lists hold digits and punctuation, which are no sign of prose.
    words = sorted(word for word in listed if any(map(str.isalpha, word)))
    is_romanised = "latn" in language.lower() and sum(map(str.isascii, words)) < len(words) / 10
    return [] if is_romanised else words
