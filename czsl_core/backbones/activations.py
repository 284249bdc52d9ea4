"""The frozen outputs of a list of photos, from the on-disk cache where they are in it."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from czsl_core.backbones.augment import warp
from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.data.images import content_hash, load_photo
from czsl_core.runtime import caches, processes, progress
from czsl_core.runtime.device import autocast, pick_dtype
from czsl_core.runtime.workers import in_parallel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class View:
    """One photo as a step sees it. A warped view is never cached."""

    index: int
    mirrored: bool = False
    warp_seed: int | None = None


class Activations:
    """An entry is keyed by photo content, weights, preprocessing, precision and cut point."""

    def __init__(
        self,
        backbone: Backbone,
        paths: Sequence[Path],
        wanted: Collection[int],
        *,
        cached: bool = True,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.backbone, self.paths, self.wanted = backbone, paths, sorted(wanted)
        # A runtime has a precision of its own, so all the models on it share one pass.
        self.dtype = torch.float32 if backbone.runtime else dtype
        self._hashes = [content_hash(path) for path in paths] if cached else []
        self._writable = cached

    @classmethod
    def for_scoring(
        cls,
        backbone: Backbone,
        paths: Sequence[Path],
        wanted: Collection[int],
        *,
        precision: str = "auto",
        cached: bool = True,
    ) -> "Activations":
        """In the precision that a model trained in, so that what training cached is found.

        It is float32 where there is no cache to share, as in the papers' presets, and where this
        device would have to emulate the model's precision.
        """
        device = backbone.device
        dtype = pick_dtype(precision, device)
        is_native = dtype == pick_dtype("auto", device) or (
            dtype == torch.half and device.type != "cpu"
        )
        dtype = dtype if cached and is_native else torch.float32
        return cls(backbone, paths, wanted, cached=cached, dtype=dtype)

    def fill(self, views: Sequence[View], name: str = "photos") -> None:
        """Compute what the cache lacks, once the disk is known to have room for it."""
        if not self._hashes:
            return
        missing = self.missing(processes.share(views))
        each = sum(2 * int(np.prod(self._shape(cut))) for cut in self.wanted)
        needed = each * sum(processes.gather([len(missing)]))
        room, limit = caches.room("activations"), caches.limit("activations")
        if needed > room or each * len(views) > limit:
            self._writable, missing = False, []
            log.warning(
                "Caching the %s needs %.1f GB, and the disk or CZSL_ACTIVATION_CACHE_GB allows "
                "%.1f: they are computed each time instead, which is slower.",
                name, each * len(views) / caches.GB, room / caches.GB,
            )  # fmt: skip
        elif needed:
            log.info("Caching the %s takes %.2f GB of disk.", name, needed / caches.GB)
        with progress.stage(f"encoding {name}", len(missing), "photo") as advance:
            for features in self._encoded(missing):
                advance(len(features[self.wanted[0]]))
        processes.state().wait_for_everyone()

    def missing(self, views: Sequence[View]) -> list[View]:
        return [
            view
            for view in views
            if not all(caches.has("activations", self._key(view, cut)) for cut in self.wanted)
        ]

    def chunks(self, views: Sequence[View]) -> list[Sequence[View]]:
        size = 8 if self.backbone.device.type == "cpu" else 64
        return [views[start : start + size] for start in range(0, len(views), size)]

    def batches(self, batches: Iterable[Sequence[View]]) -> Iterator[Features]:
        """Each batch's features, with the next batch read from disk meanwhile."""
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            waiting: tuple[Sequence[View], list[Future]] | None = None
            for views in batches:
                reading = views, [pool.submit(copy_context().run, self._read, v) for v in views]
                if waiting:
                    yield self._complete(waiting[0], [each.result() for each in waiting[1]])
                waiting = reading
            if waiting:
                yield self._complete(waiting[0], [each.result() for each in waiting[1]])

    def read(self, photos: Sequence[int], depth: int) -> Tensor:
        """One of the wanted outputs for a few of the photos."""
        views = [View(index) for index in photos]
        return self._complete(views, [*map(self._read, views)])[depth]

    def _encoded(self, views: Sequence[View]) -> Iterator[Features]:
        """In a runtime, each worker reads, encodes and stores a few photos of its own."""
        if self.backbone.runtime is None:
            return self.batches(self.chunks(views))
        parts = (views[start : start + 2] for start in range(0, len(views), 2))
        return in_parallel(lambda part: self._complete(part, [*map(self._read, part)]), parts)

    def _key(self, view: View, cut: int) -> str:
        parts = self._hashes[view.index], self.backbone.cache_key
        return ":".join(map(str, (*parts, self.dtype, view.mirrored, cut)))

    def _shape(self, cut: int) -> tuple[int, ...]:
        if cut == POOLED:
            return (self.backbone.embedding_width,)
        return self.backbone.tokens_per_photo, self.backbone.width

    def _cacheable(self, view: View) -> bool:
        return bool(self._hashes) and view.warp_seed is None

    def _read(self, view: View) -> Features | Tensor:
        """The cached outputs of one view if they are all there and whole, else its pixels."""
        if self._cacheable(view):
            found = {}
            for cut in self.wanted:
                entry = caches.get("activations", self._key(view, cut))
                if entry is None:
                    break
                values = torch.frombuffer(bytearray(entry), dtype=torch.half)
                found[cut] = values.view(self._shape(cut))
            else:
                return found
        photo = load_photo(self.paths[view.index], min_side=self.backbone.decode_side)
        if view.mirrored:
            photo = ImageOps.mirror(photo)
        return self.backbone.preprocess(photo)

    def _lower(self, views: Sequence[View], pixels: Tensor) -> Features:
        """Warping is done here, a batch at once: photo by photo, it would keep a GPU waiting."""
        pixels = pixels.to(self.backbone.device)
        if seeds := [view.warp_seed for view in views if view.warp_seed is not None]:
            pixels = warp(pixels, seeds, self.backbone.normalize(pixels.new_zeros(1, 1, 3)))
        with torch.no_grad(), autocast(pixels.device, self.dtype):
            return self.backbone.lower(pixels, self.wanted)

    def _complete(self, views: Sequence[View], rows: list[Any]) -> Features:
        """`rows` has what `_read` gave for each view."""
        device = self.backbone.device
        fresh = [position for position, row in enumerate(rows) if isinstance(row, Tensor)]
        if fresh:
            computed = self._lower([views[i] for i in fresh], torch.stack([rows[i] for i in fresh]))
            if not self._cacheable(views[0]):
                return {cut: values.float() for cut, values in computed.items()}
            # Rounded as the stored ones are, so that a first run sees what later ones will.
            computed = {cut: values.half().cpu() for cut, values in computed.items()}
            for at, position in enumerate(fresh):
                row = rows[position] = {cut: values[at] for cut, values in computed.items()}
                if self._writable:
                    entries = {self._key(views[position], c): row[c].numpy().tobytes() for c in row}
                    caches.put("activations", entries)
        return {cut: torch.stack([r[cut] for r in rows]).to(device).float() for cut in self.wanted}
