"""Telling the attribute from the object, where one folder's name or one cell holds both."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.readers.names import Names
from czsl_core.data.wording import some_of
from czsl_core.errors import UserError
from czsl_core.vocabulary import COMMAS, Pair, Vocabulary, normalise

OBJECTS_HINT = "List the objects with --object-words, as in 'cap,flip flops'."

# The first of these that divides a name is used, so "red t-shirt" and "red-cap" are two words.
_SEPARATORS = (r"_{2,}|\s-\s|,\s", r"[\s_]+", r"[-,/+|]")


class UnclearLabelsError(UserError):
    """The labels can be read in more than one way, and a list of the objects would decide."""

    def __init__(self, message: str) -> None:
        super().__init__(message, hint=OBJECTS_HINT)


@dataclass
class Reading:
    """What each label means. One that is in neither mapping lacks an attribute or an object."""

    pairs: dict[Names, list[Pair]] = field(default_factory=dict)
    faults: dict[Names, str] = field(default_factory=dict)

    @property
    def notes(self) -> tuple[str, ...]:
        """An example, so that a wrong reading is seen."""
        for label, ((attribute, object_), *_) in self.pairs.items():
            return (f"{_shown(label, (attribute, object_))}.",)
        return ()


def words_of(name: str) -> list[str]:
    for separator in _SEPARATORS:
        if len(words := list(filter(None, map(normalise, re.split(separator, name))))) > 1:
            return words
    return [normalise(name)]


def whole_pairs(tag: str, objects: Collection[str]) -> Names:
    """Divide "red cap, blue belt", in which each part is a pair, but not "navy blue, sun hat"."""
    parts = tuple(part.strip() for part in re.split(f"[,|{COMMAS}]", tag))
    if objects:
        are_pairs = all(_around_object((part,), objects) for part in parts)
    else:
        words = map(words_of, parts)
        are_pairs = all(len(two) == 2 and (two[0], two[1]) in broad_vocabulary() for two in words)
    return parts if are_pairs else (tag,)


def read_names(labels: Collection[Names], objects: Collection[str]) -> Reading:
    """Read labels such as ("red_cap",) and ("navy blue", "cap"), by `objects` if any are given."""
    reading, one_word = Reading(), []
    for label in labels:
        words = words_of(label[0]) if len(label) == 1 else list(map(normalise, label))
        if len(words) < 2 or not all(words) or normalise(" ".join(label)) in objects:
            one_word.append(label)
        elif objects and (pair := _around_object(label, objects)):
            reading.pairs[label] = [pair]
        elif objects:
            reading.faults[label] = "is not an attribute beside one of the listed objects"
        elif len(words) == 2:
            reading.pairs[label] = [(words[0], words[1])]
        else:
            kind = "words" if len(label) == 1 else "levels"
            reading.faults[label] = f"has {len(words)} {kind}, so say which words are the objects"
    if len(one_word) > len(labels) / 2:
        raise UserError(
            f"'{'/'.join(one_word[0])}' does not name both an attribute and an object, as "
            "'sliced apple' does, and nor do most of the other labels."
        )
    if not objects:
        _refuse_doubtful({label: pairs[0] for label, pairs in reading.pairs.items()})
    return reading


def read_tags(labels: Collection[Names], objects: Collection[str]) -> Reading:
    """Read lists of tags: whole pairs such as ("red cap",), or words such as ("cap", "red")."""
    tags = dict.fromkeys(tag for label in labels for tag in label)
    if objects:
        are_words = any(normalise(tag) in objects for label in labels if label[1:] for tag in label)
    else:
        are_words = any(len(words_of(tag)) == 1 for label in labels if label[1:] for tag in label)
    if are_words:
        return _read_words(labels, objects or _everyday_objects(labels))
    each, reading = read_names([(tag,) for tag in tags], objects), Reading()
    for label in labels:
        if faults := [each.faults[tag,] for tag in label if (tag,) in each.faults]:
            reading.faults[label] = faults[0]
        elif pairs := [pair for tag in label for pair in each.pairs.get((tag,), ())]:
            reading.pairs[label] = pairs
    return reading


def _read_words(labels: Collection[Names], objects: Collection[str]) -> Reading:
    reading = Reading()
    for label in labels:
        words = list(dict.fromkeys(map(normalise, label)))
        named = [word for word in words if word in objects]
        if len(words) > 1 and len(named) == 1:
            reading.pairs[label] = [(word, named[0]) for word in words if word != named[0]]
        elif len(words) > 1:
            reading.faults[label] = f"names {len(named)} objects, and must name one"
    return reading


def _everyday_objects(labels: Collection[Names]) -> set[str]:
    """The objects, if each label has just one everyday object, and some an everyday attribute."""
    known = broad_vocabulary()
    word_sets = [set(map(normalise, label)) for label in labels if label[1:]]
    words = set[str]().union(*word_sets)
    objects = words.intersection(known.objects).difference(known.attributes)
    if words.isdisjoint(known.attributes) or any(len(each & objects) != 1 for each in word_sets):
        raise UnclearLabelsError(
            f"The labels ({some_of(sorted(words), 12)}) do not show which words are the objects."
        )
    return objects


def _around_object(label: Names, objects: Collection[str]) -> Pair | None:
    """The object may be the first or the last folder, or either end of one name."""
    names = list(map(normalise, label))
    if len(names) > 1 and names[-1] in objects:
        return names[-2], names[-1]
    if len(names) > 1 and names[0] in objects:
        return names[1], names[0]
    for name in names:
        cuts = [(name[: gap.start()], name[gap.end() :]) for gap in re.finditer(r"[-,/+| ]+", name)]
        for attribute, object_ in (*cuts, *(cut[::-1] for cut in reversed(cuts))):
            if attribute and object_ in objects:
                return attribute, object_
    return None


def _refuse_doubtful(pairs: Mapping[Names, Pair]) -> None:
    known = broad_vocabulary()
    swapped = [label for label, pair in pairs.items() if pair[::-1] in known and pair not in known]
    nested = [label for label in pairs if len(label) == 2]
    if len(swapped) > sum(pair in known for pair in pairs.values()):
        example, doubt = swapped[0], "but the object seems to come first"
    elif _level_names_pairs(nested, 0, known) or _level_names_pairs(nested, 1, known):
        example, doubt = nested[0], "but one of the two folders seems to name a pair by itself"
    else:
        return
    raise UnclearLabelsError(
        f"{_shown(example, pairs[example])}, {doubt}. Say which words are the objects."
    )


def _level_names_pairs(nested: Sequence[Names], level: int, known: Vocabulary) -> bool:
    """True of red_cap/front and blue_cap/side, and not of dark_red/cap and light_red/belt."""
    words = {tuple(words_of(label[level])) for label in nested}
    role_of_other = known.object_index if level == 0 else known.attribute_index
    if {len(each) for each in words} != {2} or any(
        normalise(label[1 - level]) in role_of_other for label in nested
    ):
        return False
    counts = [len(set(side)) for side in zip(*words, strict=True)]
    return 1 < min(counts) < len(words) or any((each[0], each[1]) in known for each in words)


def _shown(label: Names, pair: Pair) -> str:
    return f"'{'/'.join(label)}' reads as the attribute '{pair[0]}' and the object '{pair[1]}'"
