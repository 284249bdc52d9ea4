"""Finding the pairs that a visitor means by a few typed words, such as "red sock"."""

from collections.abc import Collection
from difflib import get_close_matches
from itertools import product

from czsl_core.data.broad_words import broad_words
from czsl_core.data.spellings import spelling_key
from czsl_core.errors import UserError
from czsl_core.ui.state.names import names_of, object_name, pair_name
from czsl_core.vocabulary import Pair, Vocabulary, normalise, singular_and_plural

_LONGEST = 200
_KINDS = ("attribute", "object")


def find_pairs(text: str, vocabulary: Vocabulary) -> list[Pair]:
    """There are several where the object is a category, as "boots" is for the shoe models.

    Either half may have several words, so the vocabulary says where to cut.
    """
    parts = normalise(text[:_LONGEST]).split()
    cuts = [
        (" ".join(parts[:at]).rstrip(", "), " ".join(parts[at:]).lstrip(", "))
        for at in range(1, len(parts))
    ]
    if not cuts:
        example = pair_name((vocabulary.attributes[0], vocabulary.objects[0]))
        raise UserError(f"A pair is an attribute and then an object, such as “{example}”.")
    known = vocabulary.attributes, vocabulary.objects
    matches = {cut: tuple(map(_matches, _KINDS, cut, known)) for cut in cuts}
    typed = min(cuts, key=lambda cut: matches[cut].count([]))
    attributes, objects = matches[typed]
    if attributes and objects:
        return list(product(attributes, objects))
    halves = zip(_KINDS, typed, matches[typed], known, strict=True)
    unknown = (_unknown(kind, word, words) for kind, word, found, words in halves if not found)
    raise UserError(" ".join(unknown))


def find_pair(text: str, vocabulary: Vocabulary) -> Pair:
    first, *others = find_pairs(text, vocabulary)
    if others:
        raise UserError(f"That names several pairs: type one, such as “{pair_name(first)}”.")
    return first


def _matches(kind: str, typed: str, known: Collection[str]) -> list[str]:
    """The word itself, or else its plural, its singular, another spelling or a synonym."""
    forms, synonyms = singular_and_plural(typed), broad_words().synonyms[kind]
    if exact := next((form for form in forms if form in known), None):
        return [exact]
    keys = set(map(spelling_key, forms))
    if named := [word for word in known if not keys.isdisjoint(map(spelling_key, names_of(word)))]:
        return named
    return [synonyms[form] for form in forms if synonyms.get(form) in known][:1]


def _unknown(kind: str, word: str, known: Collection[str]) -> str:
    nearest = get_close_matches(word, [*map(object_name, known)], 1)
    suggestion = "".join(f" Did you mean “{near}”?" for near in nearest)
    return f"“{word}” is not among the {kind}s.{suggestion}"
