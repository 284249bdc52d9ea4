"""Whether the heatmaps mean anything: `python -m benchmarks.heatmaps --data DATASET`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import tyro
from numpy.typing import NDArray
from PIL import Image, ImageStat

import czsl_core
from czsl_core.backbones.base import Box
from czsl_core.data.dataset import Sample
from czsl_core.data.images import load_photo
from czsl_core.data.loading import load_dataset
from czsl_core.heatmaps import Maps, PatchMap, explain
from czsl_core.photo import Photo, encode_together
from czsl_core.predictor import Predictor
from czsl_core.runtime.paths import assets_dir
from czsl_core.vocabulary import Pair

CUT_OUTS = {
    "whole-tomato.png": ("red", "tomato"),
    "blue-cap.png": ("blue", "cap"),
    "sliced-orange.png": ("sliced", "orange"),
    "red-sock.png": ("red", "sock"),
    "whole-lemon.png": ("yellow", "lemon"),
    "whole-strawberry.png": ("red", "strawberry"),
}
SHAPES = {"wide": (900, 400), "tall": (400, 900)}
_OBJECT_SIDE, _HIDDEN_SHARE = 180, 0.25


def main(data: Path, model: str = "cams", photos: int = 100, objects: int = len(CUT_OUTS)) -> None:
    """Run the corner check and the deletion test.

    Args:
        data: labelled photos of the model's own words.
        model: as for `czsl predict`.
        photos: test photos for the deletion test, drawn at random.
        objects: cut-outs for the corner check. Each makes 16 images.
    """
    predictor, test = czsl_core.load(model), load_dataset(data).split("test")
    print(f"Corner check of {model}: the map's peak is in the object's quarter (chance is 25%).")
    for (name, backdrop, shape), hits in sorted(corner_check(predictor, objects).items()):
        print(f"  {name:<10} {backdrop:<6} {shape}: {sum(hits)} of {len(hits)}")
    drawn = [test[at] for at in np.random.default_rng(0).permutation(len(test))[:photos]]
    print(f"Deletion test on {len(drawn)} photos, hiding {_HIDDEN_SHARE:.0%} of the patches.")
    for name, scores in deletion_test(predictor, drawn).items():
        whole, hottest, scattered, moved = 100 * scores.mean(0)
        beats = (scores[:, 1:2] < scores[:, 2:]).mean(0)
        print(
            f"  {name:<10} mean probability {whole:.1f}% whole, {hottest:.1f}% without the "
            f"hottest, {scattered:.1f}% without random ones, {moved:.1f}% without the same shape "
            f"elsewhere; the hottest cost more on {beats[0]:.0%} and {beats[1]:.0%} of the photos"
        )


def corner_check(predictor: Predictor, objects: int) -> dict[tuple[str, str, str], list[bool]]:
    hits = defaultdict(list)
    for file, pair in list(CUT_OUTS.items())[:objects]:
        for backdrop, shape, corner, scene in scenes(predictor, file):
            for name, grid in named_maps(explain(predictor, scene, pair)).items():
                hits[name, backdrop, shape].append(peak_quarter(grid) == corner)
    return hits


def scenes(predictor: Predictor, file: str) -> Iterator[tuple[str, str, tuple, Image.Image]]:
    """The cut-out in each corner of what the backbone sees: for CLIP, of the central square."""
    cut_out = Image.open(assets_dir() / "examples" / file).convert("RGBA")
    cut_out.thumbnail((_OBJECT_SIDE, _OBJECT_SIDE))
    backdrops = {
        "plain": Image.new("RGB", (1, 1), (225, 225, 220)),
        "busy": load_photo(assets_dir() / "examples" / "temple.jpg"),
    }
    for backdrop, shape, low, far in product(backdrops, SHAPES, (False, True), (False, True)):
        scene = backdrops[backdrop].resize(SHAPES[shape])
        left, top, right, bottom = map(int, predictor.model.backbone.visible_box(scene.size))
        place = right - cut_out.width if far else left, bottom - cut_out.height if low else top
        scene.paste(cut_out, place, cut_out)
        yield backdrop, shape, (low, far), scene


def peak_quarter(grid: PatchMap) -> tuple[bool, bool]:
    """Whether the peak is in the lower half, and whether it is in the right half."""
    row, column = np.unravel_index(grid.argmax(), grid.shape)
    return bool(row >= grid.shape[0] / 2), bool(column >= grid.shape[1] / 2)


def named_maps(maps: Maps) -> dict[str, PatchMap]:
    third = "pair" if maps.attention is None else "attention"
    return {"attribute": maps.attribute, "object": maps.object, third: maps.looked_at()}


def deletion_test(predictor: Predictor, samples: Sequence[Sample]) -> dict[str, NDArray]:
    """For each map, (photos, 4): the probability of its true label, whole and under each mask."""
    random, scores = np.random.default_rng(0), defaultdict(list)
    for sample in samples:
        photo = predictor.encode(sample.path)
        maps = explain(predictor, photo, sample.pair)
        for name, grid in named_maps(maps).items():
            hottest = grid >= np.quantile(grid, 1 - _HIDDEN_SHARE)
            scattered = random.permutation(hottest.ravel()).reshape(grid.shape)
            # A ViT shrugs off scattered holes, so a hole of the same shape is the harder control.
            moved = np.roll(hottest, random.integers(grid.shape), axis=(0, 1))
            hidden = [Photo(hide(photo.image, m, maps.box)) for m in (hottest, scattered, moved)]
            encode_together(hidden, predictor.model)
            scores[name].append(
                [probability(predictor, each, sample.pair, name) for each in (photo, *hidden)]
            )
    return {name: np.array(rows) for name, rows in scores.items()}


def hide(image: Image.Image, patches: NDArray[np.bool_], box: Box) -> Image.Image:
    """Paint the patches in the photo's mean colour."""
    left, top, right, bottom = map(round, box)
    mask = Image.fromarray(patches).resize((right - left, bottom - top), Image.Resampling.NEAREST)
    hidden = image.copy()
    hidden.paste(tuple(map(round, ImageStat.Stat(image).mean)), (left, top, right, bottom), mask)
    return hidden


def probability(predictor: Predictor, photo: Photo, pair: Pair, of: str) -> float:
    """Of the pair's attribute, of its object, or else of the whole pair."""
    words = "model" if predictor.model.trained else "broad"
    ranking = predictor.rank(photo, vocabulary=words, filter="none")
    pairs = np.array(ranking.grid.vocabulary.pairs(ranking.ids))
    columns = {"attribute": [0], "object": [1]}.get(of, [0, 1])
    return float(ranking.probabilities[(pairs == pair)[:, columns].all(1)].sum())


if __name__ == "__main__":
    tyro.cli(main)
