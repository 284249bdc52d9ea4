"""Finding the pair that a visitor means by a few typed words, such as "red sock"."""

from collections.abc import Collection
from difflib import get_close_matches

from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair, Vocabulary, normalise, singular_and_plural

_LONGEST = 200


def find_pair(text: str, vocabulary: Vocabulary) -> Pair:
    """Either half may have several words, so the vocabulary says where to cut."""
    parts = normalise(text[:_LONGEST]).split()
    cuts = [
        (" ".join(parts[:at]).rstrip(", "), " ".join(parts[at:]).lstrip(", "))
        for at in range(1, len(parts))
    ]
    if not cuts:
        example = f"{vocabulary.attributes[0]} {vocabulary.objects[0]}"
        raise UserError(f"A pair is an attribute and then an object, such as “{example}”.")
    known = vocabulary.attribute_index, vocabulary.object_index
    matches = {cut: tuple(map(_match, cut, known)) for cut in cuts}
    typed = min(cuts, key=lambda cut: matches[cut].count(None))
    attribute, object_ = matches[typed]
    if attribute and object_:
        return attribute, object_
    halves = zip(("attribute", "object"), typed, matches[typed], known, strict=True)
    unknown = (_unknown(kind, word, words) for kind, word, match, words in halves if not match)
    raise UserError(" ".join(unknown))


def _match(word: str, known: Collection[str]) -> str | None:
    """The word itself, or else its English plural or singular."""
    return next((form for form in singular_and_plural(word) if form in known), None)


def _unknown(kind: str, word: str, known: Collection[str]) -> str:
    suggestion = "".join(f" Did you mean “{near}”?" for near in get_close_matches(word, known, 1))
    return f"“{word}” is not among the {kind}s.{suggestion}"
