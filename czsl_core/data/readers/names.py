"""Names of folders and files that are not labels: splits, and folders that only hold photos."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from czsl_core.data.dataset import Split

Names = tuple[str, ...]
"""The folders on the way to a photo, or the words that label it."""

NO_LABEL = r"(?:un|not[ -]?)(?:labell?ed|annotated)|(?:no|without)[ -]?(?:labels?|class)"
"""What tools and people call the lack of a label, once it is normalised."""

_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT = "|".join(_SPELLINGS)
# "photo" and "picture" are left out, because they can be objects.
_CONTAINER = "images?|imgs?|photos|pictures|pics|data|datasets?|files|originals|jpe?g|png"
_FILLER = f"(?:{_CONTAINER}|photo|set|split|labels?|annotations?|metadata|list|folder|is)*"
_SPLIT_NAME = re.compile(f"{_FILLER}({_SPLIT}){_FILLER}")
_SPLIT_WORD = re.compile(f"(?<![a-z])({_SPLIT})(?![a-z])")
# What Windows and macOS call a folder that was never named.
_UNNAMED = (
    "(?:new|untitled)folder|neuerordner|nouveaudossier|nuevacarpeta|nuovacartella|novapasta"
    "|nieuwemap|nowyfolder|yeniklasör|новаяпапка|新建文件夹|新しいフォルダー?|새폴더"
)
_CONTAINER_NAME = re.compile(f"(?:{_CONTAINER})+|(?:{_UNNAMED})(?:copy)?")
_NAMED_CONTAINER = re.compile(r"[^-_ ]+[-_ ](?:images|imgs|data|dataset)", re.IGNORECASE)
_CONTAINER_ENDING = re.compile(r"[-_ ](?:images|imgs|photos|pictures|pics)$", re.IGNORECASE)


def parse_split(name: str) -> Split | None:
    """The split that a name such as "Training", "dev_set" or "train_images" stands for, if any."""
    match = _SPLIT_NAME.fullmatch(_letters(name))
    return _SPELLINGS[match[1]] if match else None


def is_container(name: str) -> bool:
    """Whether a name such as "images", "photos_2024" or "shop_data" is no label and no split."""
    if _SPLIT_WORD.search(name.lower()):
        return False
    return bool(_CONTAINER_NAME.fullmatch(_letters(name)) or _NAMED_CONTAINER.fullmatch(name))


def without_container_word(name: str) -> str:
    """The label in a name such as "red_cap_images"."""
    label = _CONTAINER_ENDING.sub("", name)
    return label if re.search(r"[-_ ]", label) else name


def splits_among(names: Iterable[str]) -> dict[str, tuple[Split, str]]:
    """The split in each name that has one, and the rest of that name.

    "shop_train" is a split only beside a name such as "shop_test", since "red_train" is a pair.
    """
    found: dict[str, tuple[Split, str]] = {}
    by_rest: dict[str, dict[str, Split]] = defaultdict(dict)
    for name in names:
        if split := parse_split(name):
            found[name] = split, ""
        elif word := _SPLIT_WORD.search(name.lower()):
            rest = _SPLIT_WORD.sub("", name.lower(), count=1).strip("-_. ")
            by_rest[rest][name] = _SPELLINGS[word[1]]
    for rest, splits in by_rest.items():
        if len(set(splits.values())) > 1:
            found |= {name: (split, rest) for name, split in splits.items()}
    return found


def splits_in_paths(folders: Collection[Names]) -> dict[Names, tuple[Split, Names]]:
    """Each folder's split and its other names, from the level that names two splits or more."""
    best: dict[Names, tuple[Split, Names]] = {}
    for level in (*range(max(map(len, folders), default=0)), -1):
        found = splits_at(level, folders)
        if len(found) > len(best) and len({split for split, _ in found.values()}) > 1:
            best = found
    return best


def splits_at(level: int, folders: Collection[Names]) -> dict[Names, tuple[Split, Names]]:
    deep_enough = [names for names in folders if names[level:]]
    splits = splits_among({names[level] for names in deep_enough})
    found = {}
    for names in deep_enough:
        if names[level] in splits:
            split, rest = splits[names[level]]
            before, (name, *after) = names[:level], names[level:]
            # Unzipping often doubles a folder, as in train/train/.
            after = after[1:] if after[:1] == [name] else after
            found[names] = split, tuple(filter(None, (*before, rest, *after)))
    return found


def split_of(path: Path) -> Split | None:
    """The split that a whole table or folder is, by its name and the names beside it.

    Many a scratch folder is called "test", so a folder counts only beside another split.
    """
    if path.is_file() and (split := parse_split(path.stem)):
        return split
    for place in (path, path.parent) if path.is_file() else (path,):
        if _SPLIT_WORD.search(place.stem.lower()) or parse_split(place.stem):
            beside = place.parent.glob(f"*{place.suffix}" if place.is_file() else "*/")
            splits = splits_among(other.stem for other in beside)
            if place.stem in splits and len({split for split, _ in splits.values()}) > 1:
                return splits[place.stem][0]
    return None


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))
