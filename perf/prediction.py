"""What an answer costs."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import czsl_core
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.examples import example_photos
from czsl_core.data.images import load_photo
from czsl_core.models.lookup import SHIPPED
from czsl_core.photo import Photo
from czsl_core.runtime import caches
from czsl_core.vocabulary import Vocabulary
from perf.timing import Pass, Row, run_czsl

_CGQA_ATTRIBUTES, _CGQA_OBJECTS = 413, 674


def single_photos(unit: Pass, photos: Sequence[Path]) -> Iterator[Row]:
    predictors = {name: czsl_core.load(name) for name in SHIPPED}
    cams = predictors["cams"]

    def all_three(turn: int) -> None:
        photo = Photo(photos[turn])
        for predictor in predictors.values():
            predictor.predict(photo)

    all_three(0)
    ratio = unit.ratio(lambda turn: cams.predict(photos[turn]))
    yield Row("a warm CAMS prediction, with `auto` and attention maps", f"{ratio:.2f}", "≤ 1.25")
    yield Row("baseline, CAMS and CDS on one photo", f"{unit.ratio(all_three):.2f}", "≤ 1.8")

    def broad(turn: int) -> None:
        cams.predict(photos[turn], vocabulary="broad")

    def first_broad(turn: int) -> None:
        caches.clear("text")
        broad(turn)

    yield Row("a first photo in the broad words", f"{unit.ratio(first_broad, 5):.2f}", "≤ 10")
    for turn in range(5):
        broad(turn)
    yield Row("the same photo again", f"{unit.ratio(broad, 5):.2f}", "≤ 1.5")


def slider(unit: Pass, photos: Sequence[Path]) -> Iterator[Row]:
    cams, broad = czsl_core.load("cams"), broad_vocabulary()
    words = Vocabulary.of(
        _lengthen(broad.attributes, _CGQA_ATTRIBUTES), _lengthen(broad.objects, _CGQA_OBJECTS)
    )
    photo = cams.encode(photos[0])
    ranking = cams.rank(photo, vocabulary=words, filter="similarity")
    values = cams.filter("similarity", ranking.grid.vocabulary).values
    thresholds = np.nanquantile(values, np.linspace(0.05, 0.95, 15)).tolist()

    def move(turn: int) -> None:
        low = thresholds[turn]
        cams.rank(photo, vocabulary=words, filter="similarity", low=low, embed=False).top()

    yield Row(f"moving a threshold, at {len(words):,} pairs", f"{unit.ratio(move):.2f}", "≤ 0.2")


def _lengthen(words: Sequence[str], count: int) -> list[str]:
    variants = product(("", "very ", "rather "), words)
    return list(islice((prefix + word for prefix, word in variants), count))


def folder(unit: Pass, photos: Sequence[Path], scratch: Path) -> Iterator[Row]:
    """Fifty enlarged photos, with noise for a camera's file size, then each of them ten times."""
    few, many = scratch / "few", scratch / "many"
    few.mkdir()
    many.mkdir()
    noise = np.random.default_rng(0).integers(-8, 9, (3_000, 4_000, 1), dtype=np.int16)
    for number, path in enumerate(photos[:50]):
        pixels = np.asarray(load_photo(path).resize((4_000, 3_000))) + noise
        large = few / f"{number}.jpg"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(large, quality=90)
        for copy in range(10):
            (many / f"{number}-{copy}.jpg").hardlink_to(large)
    _, few_peak = run_czsl("predict", few, "--json", cache=scratch / "cache-few")
    before = unit.in_bulk()
    seconds, peak = run_czsl("predict", many, "--json", cache=scratch / "cache-many")
    ratio = seconds / 500 / ((before + unit.in_bulk()) / 2)
    yield Row("`czsl predict` on 500 photos of 12 megapixels, a photo", f"{ratio:.2f}", "≤ 1.3")
    yield Row("its peak memory at 50 and 500 photos", f"{few_peak:.2f} and {peak:.2f} GB", "flat")


def app() -> Iterator[Row]:
    from gradio_client import Client, handle_file

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    started = time.perf_counter()
    server = psutil.Popen(
        [sys.executable, "-m", "czsl_core", "app"],
        env=os.environ | {"GRADIO_SERVER_PORT": str(port)},
        stdout=subprocess.DEVNULL,
    )
    try:
        while not any(c.status == psutil.CONN_LISTEN for c in server.net_connections()):
            if server.poll() is not None:
                raise RuntimeError("The app stopped before it listened.")
            time.sleep(0.2)
        yield Row("the app's start", f"{time.perf_counter() - started:.0f} s", "≤ 30 s")
        client = Client(f"http://127.0.0.1:{port}", verbose=False)
        for model, photo in product((*SHIPPED, "zero-shot"), example_photos()[:4]):
            client.predict(handle_file(photo), model, api_name="/predict")
        resident = server.memory_info().rss / 1e9
        yield Row("the app with every shipped model loaded", f"{resident:.2f} GB", "≤ 3 GB")
    finally:
        server.terminate()
        server.wait()
