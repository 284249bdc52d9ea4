"""The names that the page shows for words. Checkpoints, JSON and CSV keep the stored words."""

from czsl_core.vocabulary import Pair

# UT-Zappos writes a category before its subcategory. Each of its objects has the name that is
# shown, and then the other names that are true of it.
_UT_ZAPPOS = {
    "boots ankle": ("ankle boots", "boots"),
    "boots knee high": ("knee-high boots", "boots"),
    "boots mid-calf": ("mid-calf boots", "boots"),
    "shoes boat shoes": ("boat shoes", "shoes"),
    "shoes clogs and mules": ("clogs and mules", "clogs", "mules", "shoes"),
    "shoes flats": ("flats", "flat shoes", "shoes"),
    "shoes heels": ("heels", "high heels", "shoes"),
    "shoes loafers": ("loafers", "shoes"),
    "shoes oxfords": ("oxfords", "shoes"),
    "shoes sneakers and athletic shoes": ("sneakers", "athletic shoes", "trainers", "shoes"),
}


def object_name(word: str) -> str:
    """Such as "ankle boots" for "boots ankle"."""
    return _UT_ZAPPOS.get(word, (word,))[0]


def pair_name(pair: Pair) -> str:
    return f"{pair[0]} {object_name(pair[1])}"


def names_of(word: str) -> tuple[str, ...]:
    """Every name that a person may type for a word, including the word itself."""
    return word, *_UT_ZAPPOS.get(word, ())
