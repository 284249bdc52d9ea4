"""A checkpoint for sharing, without the data that reveals single training photos."""

import json
import logging
from collections import defaultdict

import safetensors.torch
import torch

from czsl_core.data.wording import counted, some_of
from czsl_core.errors import UserError
from czsl_core.methods.statistics import PairStatistics
from czsl_core.models.record import CONFIG_FILE, Record
from czsl_core.vocabulary import Pair

log = logging.getLogger(__name__)

# The mean of two photos, with the stored directions of spread, gives back both.
_MIN_PHOTOS = 3
# How far float16 can move the length of a stored mean.
_ROUNDING = 1e-4
_TO_UPLOAD_ALL = "Add --with-photo-data to upload the model as it is."


def without_photo_data(files: dict[str, bytes], record: Record) -> dict[str, bytes]:
    """The checkpoint's files with no list of photos, and no way to one photo's embedding."""
    dropped = {"photos"} & record.files.keys()
    if "statistics" in record.files:
        exposed = _exposed_pairs(_read_statistics(files[record.files["statistics"].name]))
        if exposed:
            _explain(exposed, record)
            dropped.add("statistics")
    if not dropped:
        return files
    # Edited as JSON, so that a checkpoint of an earlier format stays one.
    config = json.loads(files[CONFIG_FILE])
    kept = dict(files)
    for role in dropped:
        del config["files"][role]
        del kept[record.files[role].name]
    kept[CONFIG_FILE] = json.dumps(config, indent=1).encode() + b"\n"
    return kept


def _read_statistics(content: bytes) -> PairStatistics:
    width = safetensors.torch.load(content)["means"].shape[1]
    return PairStatistics.from_bytes(content, width)


def _exposed_pairs(statistics: PairStatistics) -> list[Pair]:
    """The pairs whose mean gives a photo's embedding, alone or with another pair's."""
    counts, means = statistics.counts.double(), statistics.means.double()
    # Embeddings have unit length, and so has the mean of copies of one photo.
    is_exposed = (counts < _MIN_PHOTOS) | (means.norm(dim=1) > 1 - _ROUNDING)

    # A photo may have several attributes. If one pair's photos are another's and one more, the
    # two sums differ by that photo's embedding.
    rows_of_object = defaultdict(list)
    for row, (_, object_) in enumerate(statistics.pairs):
        rows_of_object[object_].append(row)
    for rows in rows_of_object.values():
        photos = counts[rows, None]
        sums = photos * means[rows]
        differ_by_unit = (torch.cdist(sums, sums) - 1).abs() < _ROUNDING * photos
        is_exposed[rows] |= (differ_by_unit & (photos - photos.T == 1)).any(1)
    return [statistics.pairs[row] for row in is_exposed.nonzero().flatten().tolist()]


def _explain(exposed: list[Pair], record: Record) -> None:
    """Refuse if the model cannot do without its statistics, and otherwise say what it loses."""
    names = some_of([" ".join(pair) for pair in exposed])
    cause = f"its means of {counted(len(exposed), 'pair')} ({names}) give away a photo's embedding"
    if record.answers_from_statistics:
        raise UserError(
            "Nothing was uploaded. This model predicts from each pair's mean embedding, and "
            f"{cause}: "
            f"train it with {_MIN_PHOTOS} or more different photos of each, or without them.",
            hint=_TO_UPLOAD_ALL,
        )
    log.warning(
        "The model's statistics are left out, since %s. The copy gives the same scores, but no "
        "longer detects out-of-distribution photos. %s",
        cause,
        _TO_UPLOAD_ALL,
    )
