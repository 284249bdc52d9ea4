"""How well the shipped models name the things in a photo.

    python -m benchmarks.regions MEASURE DATA [--split test] [--photos 80]

DATA holds `scenes.csv`, `crowd-labels.csv` and `states.csv`, which are not distributed.
"""

import csv
import random
from collections import Counter, defaultdict
from pathlib import Path
from typing import Literal

import tyro
from PIL import Image
from tabulate import tabulate

import czsl_core
from czsl_core.data.broad_words import broad_vocabulary, broad_words
from czsl_core.photo import Photo, encode_together
from czsl_core.prediction import Prediction
from czsl_core.predictor import Predictor
from czsl_core.regions import naming, owl_vit
from czsl_core.regions.detection import area, objects_meant_by
from czsl_core.vocabulary import Pair

WORDS = broad_vocabulary()
GROUP_OF = WORDS.group_of
MODELS = ("cams", "baseline", "cds", "zero-shot")
GARMENTS = ("t-shirt", "pants", "dress")
Labelled = list[tuple[Path, set[Pair]]]


class Tallies:
    """How many were right, of how many, for each measure and model."""

    def __init__(self) -> None:
        self.counts: dict[str, dict[str, Counter[bool]]] = defaultdict(lambda: defaultdict(Counter))

    def add(self, measure: str, model: str, is_right: bool) -> None:
        self.counts[measure][model][is_right] += 1

    def __str__(self) -> str:
        rows = []
        for measure, by_model in sorted(self.counts.items()):
            counts = (by_model[name] for name in MODELS)
            shares = (f"{n[True] / n.total():.0%} of {n.total()}" if n else "" for n in counts)
            rows.append([measure, *shares])
        return tabulate(rows, ["", *MODELS], "github")


def labelled(table: Path, split: str, source: str = "", under: str = "") -> Labelled:
    """A table's photos in a fixed random order, with their labels in the broad words."""
    labels = defaultdict(set)
    with table.open() as file:
        for row in csv.DictReader(file):
            pair = broad_words().respell((row["attribute"], row["object"]))
            if row["split"] == split and source in ("", row.get("source")) and pair in WORDS:
                labels[table.parent / under / row["image"]].add(pair)
    photos = sorted(labels.items())
    random.Random(0).shuffle(photos)
    return photos


def said(answer: Prediction) -> set[str]:
    return {answer.pairs[0].attribute, *(each.name for each in answer.description)}


def is_of(answer: Prediction, object_: str) -> bool:
    return answer.pairs[0].object in objects_meant_by(object_)


def detect_with_each(models: dict[str, Predictor], photo: Photo) -> dict[str, list[Prediction]]:
    """As `Predictor.detect`, with the boxes found and encoded once for all the models."""
    cams = models["cams"]
    detector, names = owl_vit.load_detector(cams.model.backbone), naming.objects_to_find((), {})
    things = list(naming.cut_things(photo, photo.full_picture(), detector, names))
    return {
        name: [each for _, each in model.name_regions(iter(things), 1, naming.MAX_REGIONS)]
        for name, model in models.items()
    }


def best_in_group(model: Predictor, photo: Photo, pair: Pair) -> str:
    """The object's likeliest attribute among those of the label's group."""
    ranking = model.rank(photo, objects=[pair[1]])
    choices = broad_words().attributes[GROUP_OF[pair[0]]]
    return choices[ranking.probabilities[[ranking.column((a, pair[1])) for a in choices]].argmax()]


def tally_description(tallies: Tallies, model: str, answer: Prediction, labels: set[Pair]) -> None:
    """Labels can tell only where they give the same object an attribute of the same group."""
    true = {attribute for attribute, object_ in labels if is_of(answer, object_)}
    for each in answer.description:
        if each.group in {GROUP_OF[attribute] for attribute in true}:
            tallies.add("described rightly", model, each.name in true)
            tallies.add(f"described rightly: {each.group}", model, each.name in true)


def scenes(models: dict[str, Predictor], photos: Labelled) -> Tallies:
    tallies, cams = Tallies(), models["cams"]
    for path, labels in photos:
        photo = Photo(path)
        encode_together([photo], cams.model)
        for name, regions in detect_with_each(models, photo).items():
            for object_ in {object_ for _, object_ in labels}:
                found = [region for region in regions if is_of(region, object_)]
                tallies.add("found by name", name, bool(found))
                if found:
                    true = {attribute for attribute, each in labels if each == object_}
                    is_said = any(true & said(region) for region in found)
                    tallies.add("found by name, with the attribute", name, is_said)
            tally_description(tallies, name, models[name].predict(photo), labels)
    return tallies


def colours(models: dict[str, Predictor], photos: Labelled) -> Tallies:
    """Told the object, each model chooses its colour or material, on the photo and on its box."""
    tallies, cams = Tallies(), models["cams"]
    detector = owl_vit.load_detector(cams.model.backbone)
    for path, labels in photos:
        photo = Photo(path)
        for pair in sorted(p for p in labels if GROUP_OF[p[0]] in ("colour", "material")):
            boxes = detector(photo.image, [pair[1]])
            part = photo.cut(max(boxes, key=lambda each: each.score).box) if boxes else photo
            for place, asked in (("whole photo", photo), ("box", part)):
                encode_together([asked], cams.model)
                for name, model in models.items():
                    is_right = (best_in_group(model, asked, pair), pair[1]) in labels
                    tallies.add(f"colour or material: {place}", name, is_right)
    return tallies


def descriptions(models: dict[str, Predictor], photos: Labelled) -> Tallies:
    tallies = Tallies()
    for path, labels in photos:
        photo = Photo(path)
        encode_together([photo], models["cams"].model)
        for name, model in models.items():
            tally_description(tallies, name, model.predict(photo), labels)
    return tallies


def side_by_side(photos: Labelled) -> list[tuple[Image.Image, int, list[str]]]:
    """Pictures of two garments of different colours, each with where they meet and the colours."""
    garments = [(path, a) for path, labels in photos for a, o in labels if o in GARMENTS]
    pictures = []
    for (one, colour), (other, other_colour) in zip(garments[::2], garments[1::2], strict=False):
        if colour != other_colour:
            left, right = Photo(one).image, Photo(other).image
            size = left.width + right.width, max(left.height, right.height)
            both = Image.new("RGB", size, "white")
            both.paste(left)
            both.paste(right, (left.width, 0))
            pictures.append((both, left.width, [colour, other_colour]))
    return pictures


def garments(models: dict[str, Predictor], pictures: list) -> Tallies:
    """On each side, the largest box that holds clothing must have that side's colour."""
    tallies, clothing = Tallies(), broad_words().objects["clothing"]
    for picture, middle, of_sides in pictures:
        photo = Photo(picture)
        edges = (0, middle), (middle, picture.width)
        halves = [photo.cut((left, 0, right, picture.height)) for left, right in edges]
        for name, regions in detect_with_each(models, photo).items():
            worn = [region for region in regions if region.pairs[0].object in clothing]
            worn.sort(key=lambda region: -area(region.box))
            found, marked = [], []
            for (left, right), half, colour in zip(edges, halves, of_sides, strict=True):
                here = [each for each in worn if left <= (each.box[0] + each.box[2]) / 2 < right]
                found.append(bool(here) and colour in said(here[0]))
                ((_, answer),) = models[name].predict_many(half)
                marked.append(colour in said(answer))
            for is_right in found:
                tallies.add("each garment's colour, detected", name, is_right)
            tallies.add("both colours, detected", name, all(found))
            tallies.add("both colours, marked", name, all(marked))
    return tallies


def main(
    measure: Literal["scenes", "colours", "crowd", "descriptions", "garments"],
    data: Path,
    /,
    split: str = "test",
    photos: int = 80,
) -> None:
    models = {name: czsl_core.load(name) for name in MODELS}
    if measure == "scenes":
        print(scenes(models, labelled(data / "scenes.csv", split, "coco")[:photos]))
    elif measure == "colours":
        print(colours(models, labelled(data / "scenes.csv", split, "coco")[:photos]))
    elif measure == "crowd":
        print(colours(models, labelled(data / "crowd-labels.csv", "val", under="images")[:photos]))
    elif measure == "descriptions":
        print(descriptions(models, labelled(data / "states.csv", split)[:photos]))
    else:
        print(garments(models, side_by_side(labelled(data / "states.csv", split))[:photos]))


if __name__ == "__main__":
    tyro.cli(main)
