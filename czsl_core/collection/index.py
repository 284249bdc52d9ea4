"""What a model sees in each photo of a collection, kept in the cache by the photo's content."""

import hashlib
import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from czsl_core.backbones.base import POOLED
from czsl_core.data.boxes import file_of
from czsl_core.data.images import PhotoError, PhotoSource, content_hash, find_photos, load_photo
from czsl_core.data.wording import as_lines, counted
from czsl_core.errors import UserError
from czsl_core.models.model import FROZEN, Model, collect_embeddings
from czsl_core.runtime import caches, progress
from czsl_core.runtime.device import autocast, exclusive, pick_dtype
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.focus import OBJECTS_PER_PHOTO, describes_appearance
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.scoring.scorer import Scorer
from czsl_core.tasks import task_of

log = logging.getLogger(__name__)

_FORMAT = 2
_MIN_PROBABILITY = 1e-30
# Some disks keep times to two seconds, so a file this fresh could change again unnoticed.
FRESH_SECONDS = 2
_CHUNK = 2_048


@dataclass(frozen=True)
class Index:
    """One row for each readable photo, in float16."""

    model: Model
    photos: list[Path]
    embeddings: Tensor
    """The frozen backbone's unit embeddings (N, D)."""
    attributes: Tensor
    """log p(attribute | photo) for the model's own words (N, A). Zero-shot has none."""
    objects: Tensor
    """log p(object | photo), (N, O)."""
    appearances: Tensor
    """log p(attribute | object, photo), (N, K, attributes of appearance), for the K objects that
    `likeliest_objects` gives. K is 0 for a model without object-focused scoring."""
    unreadable: dict[Path, str]
    """The photos that were left out, and why."""

    def __len__(self) -> int:
        return len(self.photos)

    @cached_property
    def row_of(self) -> dict[Path, int]:
        return {photo: row for row, photo in enumerate(self.photos)}

    def chunks(self) -> Iterator[Tensor]:
        """The embeddings in float32, a few rows at a time."""
        return (chunk.float() for chunk in self.embeddings.split(_CHUNK))

    def cosines(self, table: Tensor) -> Tensor:
        """Each photo against unit embeddings (W, D), giving (N, W)."""
        table = table.float().cpu()
        return torch.cat([chunk @ table.T for chunk in self.chunks()])


class Encoder:
    """Turns photos into the index's rows."""

    def __init__(self, model: Model) -> None:
        self.model, own = model, model.method.vocabulary
        self._appearance = torch.from_numpy(describes_appearance(model, own.attributes))
        focused = min(OBJECTS_PER_PHOTO, len(own.objects)) if model.has_focus else 0
        self.appearance_shape = focused, int(self._appearance.sum())
        self.widths = [
            model.backbone.embedding_width,
            len(own.attributes),
            len(own.objects),
            math.prod(self.appearance_shape),
        ]
        digest = hashlib.sha256(f"{_FORMAT}:{model.backbone.cache_key}".encode())
        if model.trained:
            digest.update(model.record.to_json())  # It holds the weights' checksum.
        self._name = digest.hexdigest()[:16]

    def key(self, photo_hash: str) -> str:
        return f"{self._name}:{photo_hash}"

    def pixels(self, source: PhotoSource) -> Tensor:
        backbone = self.model.backbone
        return backbone.preprocess(load_photo(source, min_side=backbone.decode_side))

    def embedding(self, source: PhotoSource) -> Tensor:
        """The frozen backbone's, (D,), for a photo that need not be in an index."""
        return self([self.pixels(source)])[0, : self.widths[0]]

    @torch.no_grad()
    def __call__(self, pixels: Sequence[Tensor]) -> Tensor:
        """Rows (B, sum of the widths) in float16."""
        method, device = self.model.method, self.model.backbone.device
        with exclusive(device):
            with autocast(device, pick_dtype("auto", device)):
                features = method.backbone.lower(
                    torch.stack([*pixels]), {*self.model.reads, POOLED}
                )
            features = {depth: values.float() for depth, values in features.items()}
            embeddings = collect_embeddings(method(features), features)
            columns = [embeddings[FROZEN]]
            if self.model.trained:
                columns += self._words(self._scorer.score(embeddings).logits)
            return torch.cat(columns, 1).half().cpu()

    def _words(self, pair_logits: Tensor) -> list[Tensor]:
        """A word's probability is the sum of its pairs', as in a prediction."""
        own, pairs = self.model.method.vocabulary, pair_logits.softmax(-1)
        grid = pairs.new_zeros(len(pairs), len(own))
        grid[:, self._scorer.pairs.ids] = pairs
        grid = grid.unflatten(1, (len(own.attributes), len(own.objects)))
        attributes, objects = (grid.sum(axis).clamp(min=_MIN_PROBABILITY).log() for axis in (2, 1))
        likeliest = likeliest_objects(objects, self.appearance_shape[0])
        joint = grid.take_along_dim(likeliest[:, None], 2).mT.clamp(min=_MIN_PROBABILITY)
        given_object = joint.log().log_softmax(2)[..., self._appearance]
        return [attributes, objects, given_object.flatten(1)]

    @cached_property
    def _scorer(self) -> Scorer:
        """Over all the model's pairs or, where embedding them would take hours, the seen ones."""
        own = self.model.method.vocabulary
        grid = PairGrid(self.model, own)
        ids = np.flatnonzero(own.seen_mask | grid.needs_no_text_tower)
        return task_of(self.model).scorer(EmbeddedPairs(grid, ids))


def likeliest_objects(objects: Tensor, count: int) -> Tensor:
    """Each photo's best columns of `Index.objects`, the same before and after they are stored."""
    return objects.half().argsort(dim=1, descending=True, stable=True)[:, :count]


def list_folder(folder: str | Path) -> list[Path]:
    path = Path(os.path.expanduser(folder))  # noqa: PTH111 (Path's raises on "~typo")
    if not path.is_dir():
        raise UserError(f"There is no folder '{folder}': give a folder of photos.")
    if not (photos := list(find_photos(path))):
        raise UserError(f"The folder '{folder}' holds no photos: give another.")
    return photos


def build_index(model: Model, photos: Sequence[Path]) -> Index:
    """Encode the photos that the cache lacks. Each batch is stored, so a stopped run goes on."""
    encoder, unreadable = Encoder(model), {}
    rows = np.empty((len(photos), sum(encoder.widths)), dtype=np.float16)
    missing: dict[str, list[int]] = defaultdict(list)
    with progress.stage("checking photos", len(photos), "photo") as advance:
        for start in range(0, len(photos), 256):
            for row, photo_hash in enumerate(content_hashes(photos[start : start + 256]), start):
                if isinstance(photo_hash, OSError):
                    unreadable[row] = (photo_hash.strerror or "it cannot be opened").lower()
                elif stored := caches.get("index", encoder.key(photo_hash)):
                    rows[row] = np.frombuffer(stored, dtype=np.float16)
                else:
                    missing[encoder.key(photo_hash)].append(row)
            advance(row + 1 - start)
    for key, encoded in _encode(encoder, {key: photos[at[0]] for key, at in missing.items()}):
        if isinstance(encoded, PhotoError):
            unreadable |= dict.fromkeys(missing[key], encoded.reason)
        else:
            rows[missing[key]] = encoded

    reasons = {photos[row]: unreadable[row] for row in sorted(unreadable)}
    lines = [f"{photo}: {reason}" for photo, reason in reasons.items()]
    if len(unreadable) == len(photos):
        raise UserError(f"None of the photos can be read:{as_lines(lines)}")
    if unreadable:
        log.warning(
            "Skipping %s that cannot be read:%s", counted(len(lines), "photo"), as_lines(lines)
        )
        rows = np.delete(rows, list(unreadable), axis=0)
    readable = [photo for row, photo in enumerate(photos) if row not in unreadable]
    embeddings, attributes, objects, flat = torch.from_numpy(rows).split(encoder.widths, 1)
    appearances = flat.unflatten(1, encoder.appearance_shape)
    return Index(model, readable, embeddings, attributes, objects, appearances, reasons)


def content_hashes(photos: Sequence[Path]) -> list[str | OSError]:
    """Each photo's content hash. A file is read again only once its size or times change."""
    hashes: list[str | OSError] = []
    fresh = {}
    for photo in photos:
        try:
            stat = file_of(photo).stat()
            identity = f"{photo.absolute()}", stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
            key = ascii(identity)
            if known := caches.get("index", key):
                hashes.append(known.decode())
                continue
            if not file_of(photo).is_file():  # Reading a pipe would never end.
                raise OSError(0, "it is not a file")
            photo_hash = content_hash(photo)
            hashes.append(photo_hash)
            if abs(time.time() - stat.st_mtime) > FRESH_SECONDS:
                fresh[key] = photo_hash.encode()
        except OSError as error:
            hashes.append(error)
    if fresh:
        caches.put("index", fresh)
    return hashes


def _encode(
    encoder: Encoder, photos: dict[str, Path]
) -> Iterator[tuple[str, np.ndarray | PhotoError]]:
    """Each key with its photo's row, which is stored under it, or with the photo's fault."""

    def read(key: str) -> Tensor | PhotoError:
        try:
            return encoder.pixels(photos[key])
        except PhotoError as error:
            return error

    keys, size = list(photos), 8 if encoder.model.backbone.device.type == "cpu" else 64
    with (
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        progress.stage("indexing photos", len(keys), "photo") as advance,
    ):
        for start in range(0, len(keys), size):
            batch = keys[start : start + size]
            opened = dict(zip(batch, pool.map(read, batch), strict=True))
            yield from ((key, e) for key, e in opened.items() if isinstance(e, PhotoError))
            if pixels := {key: p for key, p in opened.items() if isinstance(p, Tensor)}:
                rows = dict(zip(pixels, encoder([*pixels.values()]).numpy(), strict=True))
                caches.put("index", {key: row.tobytes() for key, row in rows.items()})
                yield from rows.items()
            advance(len(batch))
