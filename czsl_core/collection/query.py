"""From what someone typed into a search box to attributes and an object."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair, normalise, singular_and_plural

MAX_QUERY_LENGTH = 300

Spellings = Mapping[str, str]
"""The known word that each spelling stands for."""

_OPENING = re.compile(r"^(?:(?:an? )?(?:photo|picture|image)s? of )?(?:(?:an?|the|some) )?(?=.)")
_LINKING_WORDS = {"a", "an", "the", "at", "by", "in", "of", "on", "with", "near", "under", "and"}


@dataclass(frozen=True)
class Query:
    """The text as it was typed, and the words read from it. With no words, it is free text."""

    text: str
    attributes: tuple[str, ...] = ()
    object: str | None = None

    @classmethod
    def of(cls, attributes: tuple[str, ...], object_: str | None) -> "Query":
        return cls(" ".join(filter(None, (*attributes, object_))), attributes, object_)

    def matches(self, label: Sequence[Pair]) -> bool:
        """Whether a photo with these pairs has all the query's words, on one object."""
        of_object = [attribute for attribute, object_ in label if self.object in (None, object_)]
        has_words = bool(self.attributes or self.object)
        return has_words and bool(of_object) and set(self.attributes) <= set(of_object)

    def describe(self) -> str:
        parts = [f"the attribute '{word}'" for word in self.attributes]
        parts += [f"the object '{self.object}'"] if self.object else []
        return " and ".join(parts) or f"the phrase '{self.text}'"


def parse_query(typed: str, attributes: Spellings, objects: Spellings) -> Query:
    """Read "a rusty red car" as two attributes and an object. One word of a pair may be new."""
    if len(typed) > MAX_QUERY_LENGTH:
        raise UserError(f"The query is too long: use at most {MAX_QUERY_LENGTH} characters.")
    text = _OPENING.sub("", normalise(re.sub(r'[,;"“”!?]', " ", typed)))
    if not text:
        raise UserError("The query is empty: type a pair, an attribute or an object.")
    words = text.split()
    found: tuple[str, ...] = ()
    while words:
        # The object is tried first, so that "hot dog" and "orange" are objects.
        if object_ := _known_object(" ".join(words), objects):
            return Query(text, found, object_)
        starts = (" ".join(words[:length]) for length in range(len(words), 0, -1))
        if start := next((start for start in starts if start in attributes), None):
            found, words = (*found, attributes[start]), words[len(start.split()) :]
        elif found and words[0] == "and" and words[1:] and words[1] in attributes:
            words = words[1:]
        else:
            break
    if not words:
        return Query(text, found)
    if _LINKING_WORDS.intersection(words):
        return Query(text)
    if object_ := _known_object(" ".join(words[1:]), objects):
        return Query(text, (*found, words[0]), object_)
    return Query(text, found, " ".join(words)) if found and len(words) <= 2 else Query(text)


def _known_object(phrase: str, objects: Spellings) -> str | None:
    """The known object that the phrase names, in the singular or the plural."""
    forms = singular_and_plural(phrase)
    return next((objects[form] for form in forms if form in objects), None)
