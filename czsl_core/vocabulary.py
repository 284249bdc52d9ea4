"""Attributes, objects and seen pairs, and how words are compared."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from czsl_core.errors import UserError

Pair = tuple[str, str]

UNGROUPED = "state"
"""The group of the attributes that were given none."""

MAX_WORDS = 5_000
MAX_PAIRS = 1_000_000
MAX_WORD_LENGTH = 100
# A model with up to this many pairs validates on them all, and its checkpoint holds them embedded.
MAX_SAVED_PAIRS = 1_024

# The benchmarks write spaces as "_" or "." (Faux.Leather). A decimal point stays.
_SEPARATORS = re.compile(r"(?:[\s_]|(?<!\d)\.|\.(?!\d))+")
COMMAS = "、，،"
"""The commas of other scripts, which divide words as ours does."""
_PLURAL_ENDINGS = (("", "s"), ("", "es"), ("y", "ies"), ("f", "ves"), ("fe", "ves"))
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad"))


def normalise(word: str) -> str:
    """The one spelling under which a word is compared, shown and put into a prompt."""
    lowered = unicodedata.normalize("NFKC", word.translate(_INVISIBLE)).lower()
    return _SEPARATORS.sub(" ", unicodedata.normalize("NFKC", lowered)).strip()


def singular_and_plural(word: str) -> list[str]:
    """The word, and then each spelling that could be its English singular or plural."""
    changes = [*((plural, one) for one, plural in _PLURAL_ENDINGS), *_PLURAL_ENDINGS]
    return [word, *(word.removesuffix(old) + new for old, new in changes if word.endswith(old))]


def qualified_word(word: str, field: str) -> str:
    """How a word that is in two fields is spelled for one of them: "leather (lining)"."""
    return f"{word} ({normalise(field)})"


def plain_word(attribute: str, field: str) -> str:
    """The attribute as its field's column holds it."""
    return attribute.removesuffix(qualified_word("", field))


def parse_groups(groups: Iterable[str], spell: Callable[[str], str] = normalise) -> dict[str, str]:
    """Each attribute's group, from groups written as "colour=red,blue".

    `spell` gives a group's name the spelling that is to be kept.
    """
    group_of: dict[str, str] = {}
    for group in [groups] if isinstance(groups, str) else groups:
        name, _, listed = group.partition("=")
        if not name or not listed:
            raise UserError(f"The group '{group}' must be written as NAME=WORD,WORD.")
        for word in clean_words(listed, "attribute"):
            if group_of.setdefault(word, spell(name)) != spell(name):
                raise UserError(f"'{word}' is in two groups: keep it in one.")
    return group_of


def clean_words(
    words: Iterable[str] | str, kind: str, known: Iterable[str] = ()
) -> tuple[str, ...]:
    """Normalise a list, or one string of comma-separated words, dropping blanks and repeats.

    A word keeps its own comma if it is in double quotation marks, or is one of `known`.
    """
    if isinstance(words, str):
        ends = rf",;\t\r\n{COMMAS}"
        whole = sorted(
            (word for word in known if re.search(f"[{ends}]", word)), key=len, reverse=True
        )
        either = "|".join(['["“][^"“”]*["”]', *map(re.escape, whole)])
        word = rf" *(?:({either}) *(?![^{ends}])|([^{ends}]+))"
        found = re.findall(word, unicodedata.normalize("NFKC", words), re.IGNORECASE)
        words = [kept.strip('"“”') or plain for kept, plain in found]
    cleaned = tuple(word for word in dict.fromkeys(map(normalise, words)) if word)
    if not cleaned:
        raise UserError(f"The list of {kind}s is empty: give at least one word.")
    if len(cleaned) > MAX_WORDS:
        raise UserError(f"{len(cleaned):,} {kind}s is past the limit of {MAX_WORDS:,}: use fewer.")
    if len(longest := max(cleaned, key=len)) > MAX_WORD_LENGTH:
        raise UserError(
            f"The {kind} '{longest[:30]}…' is too long: use at most {MAX_WORD_LENGTH} characters."
        )
    if odd := next(filter(_CONTROL.search, cleaned), None):
        raise UserError(f"The {kind} {odd!r} holds a control character: type it again.")
    return cleaned


@dataclass(frozen=True)
class Vocabulary:
    """An attribute x object grid. A pair's id is its position, counted row by row."""

    attributes: tuple[str, ...]
    objects: tuple[str, ...]
    seen: frozenset[Pair] = frozenset()
    groups: tuple[str, ...] = ()
    """Each attribute's group, such as colour or pose, inside which attributes exclude each other.

    Empty where all of them do, as in the papers.
    """

    @classmethod
    def of(
        cls,
        attributes: Iterable[str] | str,
        objects: Iterable[str] | str,
        seen: Iterable[Pair] = (),
    ) -> "Vocabulary":
        """Build one from words as people type them. Seen pairs outside the grid are left out."""
        seen = list(seen)
        rows = clean_words(attributes, "attribute", {attribute for attribute, _ in seen})
        columns = clean_words(objects, "object", {object_ for _, object_ in seen})
        if len(rows) * len(columns) > MAX_PAIRS:
            raise UserError(
                f"{len(rows):,} attributes x {len(columns):,} objects is past the limit of "
                f"{MAX_PAIRS:,} pairs: use fewer words."
            )
        return cls(rows, columns).with_seen(seen)

    def with_seen(self, seen: Iterable[Pair]) -> "Vocabulary":
        return replace(self, seen=frozenset(pair for pair in seen if pair in self))

    def with_groups(self, group_of: Mapping[str, str]) -> "Vocabulary":
        """The attributes that are given no group make one together."""
        groups = tuple(group_of.get(word, UNGROUPED) for word in self.attributes)
        return replace(self, groups=groups if set(groups) != {UNGROUPED} else ())

    @property
    def group_of(self) -> dict[str, str]:
        return dict(zip(self.attributes, self.groups, strict=False))

    @cached_property
    def group_indices(self) -> NDArray[np.int64]:
        """For each attribute, its group's position among the sorted groups."""
        return np.unique(self.groups or [UNGROUPED] * len(self.attributes), return_inverse=True)[1]

    def same_words(self, other: "Vocabulary") -> bool:
        return (self.attributes, self.objects) == (other.attributes, other.objects)

    def __len__(self) -> int:
        return len(self.attributes) * len(self.objects)

    def __contains__(self, pair: Pair) -> bool:
        return pair[0] in self.attribute_index and pair[1] in self.object_index

    @cached_property
    def attribute_index(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.attributes)}

    @cached_property
    def object_index(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.objects)}

    @cached_property
    def seen_mask(self) -> NDArray[np.bool_]:
        """True at the id of each seen pair."""
        mask = np.zeros(len(self), dtype=bool)
        mask[self.ids(self.seen)] = True
        return mask

    @cached_property
    def words_in_seen_pairs(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Masks of the attributes and of the objects that have training photos."""
        seen = self.seen_mask.reshape(len(self.attributes), len(self.objects))
        return seen.any(1), seen.any(0)  # type: ignore[return-value]

    def ids(self, pairs: Iterable[Pair]) -> NDArray[np.int64]:
        width = len(self.objects)
        ids = [self.attribute_index[a] * width + self.object_index[o] for a, o in pairs]
        return np.array(ids, dtype=np.int64)

    def ids_of(self, other: "Vocabulary", ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """The ids here of another vocabulary's pairs, whose words this one has."""
        rows = np.array([self.attribute_index.get(word, -1) for word in other.attributes])
        columns = np.array([self.object_index.get(word, -1) for word in other.objects])
        attributes, objects = other.indices(ids)
        return rows[attributes] * len(self.objects) + columns[objects]

    def indices(self, ids: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The attribute index and the object index of each pair id."""
        return np.divmod(ids, len(self.objects))

    def pairs(self, ids: NDArray[np.int64]) -> list[Pair]:
        rows, columns = self.indices(ids)
        return [
            (self.attributes[a], self.objects[o])
            for a, o in zip(rows.tolist(), columns.tolist(), strict=True)
        ]
