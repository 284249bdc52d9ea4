"""What an answer costs."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

import czsl_core
from benchmarks import peers
from benchmarks.commands import run_czsl
from benchmarks.timing import Pass, Row, timed
from czsl_core.data.images import load_photo
from czsl_core.models.lookup import GENERAL_MODELS
from czsl_core.photo import Photo
from czsl_core.predictor import Predictor

_CGQA_ATTRIBUTES, _CGQA_OBJECTS = 413, 674


def warm(unit: Pass, photos: Sequence[Path]) -> Iterator[Row]:
    predictors = {name: czsl_core.load(name) for name in GENERAL_MODELS}
    cams, fast = predictors["cams"], czsl_core.load("cams", fast=True)

    def all_three(turn: int) -> None:
        photo = Photo(photos[turn])
        for predictor in predictors.values():
            predictor.predict(photo)

    def eight(predictor: Predictor, turn: int) -> None:
        list(predictor.predict_many(photos[8 * turn : 8 * turn + 8]))

    all_three(0)
    fast.predict(photos[0])
    yield Row("a pass", f"{median(unit.seconds() for _ in range(3)):.3f} s")
    ratio = unit.ratio(lambda turn: cams.predict(photos[turn]))
    yield Row("a CAMS prediction, with its attention maps", f"{ratio:.2f}", "≤ 1.25")
    yield Row("baseline, CAMS and CDS on one photo", f"{unit.ratio(all_three):.2f}", "≤ 1.3")
    ratio = unit.ratio(partial(eight, fast), 15, batch=8)
    yield Row("a photo in a folder, with CAMS and `--fast`", f"{ratio:.2f}")
    peer = peers.cached_transformers()
    speed = median(
        timed(peer, list(map(str, photos[8 * turn : 8 * turn + 8]))) / timed(eight, fast, turn)
        for turn in range(15)
    )
    yield Row("that folder's speed, against transformers with cached text", f"{speed:.2f} x", "≥ 3")


def folder(unit: Pass, photos: Sequence[Path], scratch: Path) -> Iterator[Row]:
    """Fifty enlarged photos, with noise for a camera's file size, then each of them ten times."""
    few, many = scratch / "few", scratch / "many"
    few.mkdir()
    many.mkdir()
    noise = np.random.default_rng(0).integers(-8, 9, (3_000, 4_000, 1), dtype=np.int16)
    for number, path in enumerate(photos[:50]):
        pixels = np.asarray(load_photo(path).resize((4_000, 3_000))) + noise
        enlarged = few / f"{number}.jpg"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(enlarged, quality=90)
        for copy in range(10):
            (many / f"{number}-{copy}.jpg").hardlink_to(enlarged)
    small = run_czsl("predict", few, "--json", cache=scratch / "cache-few")
    before = unit.in_bulk()
    large = run_czsl("predict", many, "--json", cache=scratch / "cache-many")
    ratio = large.seconds / 500 / ((before + unit.in_bulk()) / 2)
    yield Row("`czsl predict` on 500 photos of 12 megapixels, a photo", f"{ratio:.2f}", "≤ 1.3")
    peaks = f"{small.peak_gb:.2f} and {large.peak_gb:.2f} GB"
    yield Row("its peak memory at 50 and 500 photos", peaks, "flat")
