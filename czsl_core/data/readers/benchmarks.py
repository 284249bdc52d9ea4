"""The standard layout of MIT-States, UT-Zappos and C-GQA."""

from pathlib import Path

from czsl_core.data.dataset import SPLITS
from czsl_core.data.listing import Entry, Listing, check_photo_count
from czsl_core.data.readers.names import parse_split
from czsl_core.data.readers.tables import read_text
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair, normalise

_SPLIT_FOLDERS = ("compositional-split-natural", "compositional-split")
_FIELDS = ("image", "attr", "obj", "set")


def find_pair_lists(root: Path) -> Path | None:
    """The folder of pair lists that marks `root` as a benchmark."""
    return next((root / name for name in _SPLIT_FOLDERS if (root / name).is_dir()), None)


def parse_pair_list(text: str, file_name: str) -> list[Pair]:
    """Read one `attribute object` a line."""
    pairs = []
    for number, line in enumerate(text.splitlines(), start=1):
        if len(words := line.split()) == 2:
            pairs.append((normalise(words[0]), normalise(words[1])))
        elif words:
            raise UserError(
                f"Line {number} of {file_name} ('{line.strip()[:60]}') is not an attribute and an "
                "object: write two words, joining longer names as in 'navy_blue flip_flops'."
            )
    return pairs


def read_benchmark(pair_lists: Path) -> Listing:
    root = pair_lists.parent
    metadata = root / f"metadata_{pair_lists.name}.t7"
    for needed in (pair_lists / "train_pairs.txt", pair_lists / "test_pairs.txt", metadata):
        if not needed.is_file():
            raise UserError(
                f"The benchmark has no {needed.relative_to(root)}: unpack its split files again."
            )
    listed, notes = {}, list[str]()
    for name in SPLITS:
        if (file := pair_lists / f"{name}_pairs.txt").is_file():
            text, guesses = read_text(file)
            listed[name] = frozenset(parse_pair_list(text, file.name))
            notes += guesses
    known = frozenset[Pair]().union(*listed.values())
    records = _read_metadata(metadata)
    entries = []
    for number, (image, attribute, object_, split_name) in enumerate(records, start=1):
        pair, split = (normalise(attribute), normalise(object_)), parse_split(split_name)
        if attribute != "NA" and split and pair in known:
            path = _photo_path(root / "images", image)
            entries.append(Entry(path, *pair, split, f"record {number} ({image})"))
    skipped = len(records) - len(entries)
    note = f"Left out {counted(skipped, 'record')} marked NA or in no pair list, as is standard."
    return Listing(entries, listed, (note,) if skipped else ()).noted(*notes)


def _read_metadata(path: Path) -> list[tuple[str, ...]]:
    import torch  # Slow to import, and only this file needs it.

    try:
        records = torch.load(path, map_location="cpu", weights_only=True)
        fields = [tuple(str(record[field]) for field in _FIELDS) for record in records]
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise UserError(
            f"{path.name} is damaged, or is not a plain list of records with "
            f"{', '.join(_FIELDS)}; nothing in it was run. Download it again."
        ) from error
    check_photo_count(len(fields))
    return fields


def _photo_path(images: Path, name: str) -> Path:
    """MIT-States unpacks to `sliced apple/`, which its metadata spells `sliced_apple/`."""
    folder, slash, file = name.partition("/")
    as_unpacked = images / (folder.replace("_", " ") + slash + file)
    return as_unpacked if not (images / name).exists() and as_unpacked.exists() else images / name
