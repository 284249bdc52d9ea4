"""Labels that are probably one word spelled in several ways, such as grey and gray."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from czsl_core.data.dataset import Dataset
from czsl_core.data.wording import quoted
from czsl_core.vocabulary import plain_word, singular_and_plural

# Applied in order. They need only make two spellings meet, and not give a real word.
_SAME_SPELLING = (
    (r"[\u0300-\u036f]", ""),
    (r"&", "and"),
    (r"grey", "gray"),
    (r"(?<=\w{3})our", "or"),
    (r"(?<=[bt])re(?=s?\b)", "er"),
    (r"is(?=ed?\b)", "iz"),
    (r"ll(?=e)", "l"),
    (r"(?<!\d)[-–/'’ ]|[-–/'’ ](?!\d)", ""),
)


def similar_words(dataset: Dataset) -> list[str]:
    """A sentence for each set of objects, or of one field's attributes, that look like one word."""
    fields: dict[str, list[str]] = defaultdict(list)
    for attribute in dataset.vocabulary.attributes:
        field = dataset.groups.get(attribute, "")
        fields[field].append(plain_word(attribute, field))
    kinds = [("attributes", words) for words in fields.values()]
    return [
        f"The {kind} {quoted(spellings)} look like one word, but are separate classes. If they "
        "mean the same, keep one spelling."
        for kind, words in (*kinds, ("objects", dataset.vocabulary.objects))
        for spellings in _spellings(words)
        if len(spellings) > 1
    ]


def spelling_key(word: str) -> str:
    """Text that is the same for two spellings of one word."""
    key = unicodedata.normalize("NFKD", word)
    for pattern, replacement in _SAME_SPELLING:
        key = re.sub(pattern, replacement, key)
    return key


def _spellings(words: Iterable[str]) -> Iterable[list[str]]:
    by_key: dict[str, list[str]] = defaultdict(list)
    for word in words:
        key = spelling_key(word)
        # The sizes "x" and "xs" are no singular and plural.
        forms = singular_and_plural(key) if len(key) > 2 else [key]
        by_key[next((form for form in forms if form in by_key), key)].append(word)
    return by_key.values()
