"""What each of `quality`'s limits measures, by the reason that it gives a page."""

from collections.abc import Iterator

from seqassets.stage_api import Limit, Settings
from seqassets.stages.curation.quality_rules import WRITINGS

_IN_REPEATS = "the share of characters in repeated"
_RULES = {
    "gopher_repetition": {
        "max_duplicate_paragraphs": ("dup_para_frac", "the share of paragraphs that are repeats"),
        "max_duplicate_paragraph_characters": ("dup_para_char_frac", f"{_IN_REPEATS} paragraphs"),
        "max_duplicate_lines": ("dup_line_frac", "the share of lines that are repeats"),
        "max_duplicate_line_characters": ("dup_line_char_frac", f"{_IN_REPEATS} lines"),
        **{
            f"max_top_{n}_gram": (
                f"top_{n}_gram",
                f"the share of characters in the commonest run of {n} words",
            )
            for n in range(2, 5)
        },
        **{
            f"max_duplicate_{n}_grams": (
                f"duplicated_{n}_n_grams",
                f"{_IN_REPEATS} runs of {n} words",
            )
            for n in range(5, 11)
        },
    },
    "gopher": {
        "min_words": ("gopher_short_doc", "the number of words"),
        "max_words": ("gopher_long_doc", "the number of words"),
        "min_word_length": ("gopher_below_avg_threshold", "the mean length of a word"),
        "max_word_length": ("gopher_above_avg_threshold", "the mean length of a word"),
        "max_hashes": ("gopher_too_many_hashes", "the number of # signs for each word"),
        "max_ellipses": ("gopher_too_many_ellipsis", "the number of ellipses for each word"),
        "max_bullet_lines": ("gopher_too_many_bullets", "the share of lines with a bullet"),
        "max_ellipsis_lines": (
            "gopher_too_many_end_ellipsis",
            "the share of lines that end in an ellipsis",
        ),
        "min_alphabetic_words": (
            "gopher_below_alpha_threshold",
            "the share of words and punctuation marks that have a letter",
        ),
        "min_stop_words": ("gopher_enough_stop_words", "the number of different stop words"),
    },
    "c4": {"min_sentences": ("too_few_sentences", "the number of sentences in the kept lines")},
    "fineweb": {
        "min_punctuated_lines": ("line_punct_ratio", "the share of lines that end like a sentence"),
        "max_short_lines": ("short_line_ratio", "the share of lines that are short"),
        "max_duplicate_line_characters": ("char_dup_ratio", f"{_IN_REPEATS} lines"),
        "max_newlines": ("list_ratio", "the number of line breaks for each word"),
    },
    "dclm": {"max_removed_words": ("dclm_removed_words", "the share of words that were removed")},
}


def limits_of(name: str, rules: Settings) -> Iterator[Limit]:
    """Those of one rule set that are on."""
    given = rules.model_dump(exclude_defaults=True)
    for setting, (reason, measures) in _RULES[name].items():
        if (value := getattr(rules, setting)) is None:
            continue
        # A limit that is off for a language sets none of its pages aside, and needs no note.
        others = (writing.changed.get(name, {}).get(setting) for writing in WRITINGS)
        other = None if setting in given else next(filter(None, others), None)
        note = f"For pages that are not English it is {other}." if other else ""
        is_minimum = setting.startswith("min_")
        yield Limit(reason, f"{name}.{setting}", value, measures, is_minimum=is_minimum, note=note)
