"""Make `regions.csv`, the model-labelled crops that the general models learn.

    python scripts/label_regions.py DATA OUT [--photos 1400]

DATA holds `scenes.csv`, `crowd-labels.csv` and `images/unlabelled`, which are not distributed.
The detector finds each photo's main things, and a teacher is asked about them. Its answers are
kept in OUT as they come, so a stopped run goes on.
"""

import csv
import json
import os
import random
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import tyro
from PIL import Image
from tqdm import tqdm

from czsl_core.backbones import load_backbone
from czsl_core.data.boxes import box_text
from czsl_core.data.broad_words import broad_vocabulary, broad_words, suited_pairs
from czsl_core.data.images import content_hash, load_photo
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.regions.detection import Detection, Detector, area, main_objects, objects_meant_by
from czsl_core.regions.naming import everyday_objects
from czsl_core.regions.owl_vit import load_detector
from czsl_core.vocabulary import Pair

if TYPE_CHECKING:
    from blip_teacher import Teacher

THINGS_A_PHOTO = 4
LEAD_OVER_NAMESAKES = 1.3
LEAST_SHARE = 0.02
"""Of the photo's area. The photos are small, so a smaller crop is a blur."""
LEAST_SHARE_OF_A_SUBJECT = 0.12
"""The labels of a thing this large hold for the whole photo too, unless that has its own."""
MOST_SHARE_OF_A_CROP = 0.6
LEAST_CONFIDENCE = {
    "presence": 0.78,
    "who": 0.5,
    "colour": 0.6,
    "material": 0.5,
    "action": 0.35,
    "choice": 0.7,
}
SHARE_OF_SCENES = 0.1
"""The training photos of `scenes.csv` are mostly of people and dogs, and have labels already."""

KINDS = broad_words().objects
PEOPLE = objects_meant_by("person")
BACKDROPS = {"floor", "wall", "fence", "tree", "bush", "counter", "table", "door", "window"}
"""However large, these are seldom what a photo is of."""
UNLEARNED = {("green", "grass"), ("glass", "wine glass"), ("black", "zebra"), ("black", "panda")}
"""A lawn's box holds whoever stands on it, and "black" is only the start of "black and white"."""
CHOICES = {
    "standing or sitting": PEOPLE,
    "parked or moving": {*KINDS["vehicle"]},
    "flying or parked": {"airplane", "helicopter"},
    "whole or sliced": {*KINDS["fruit"], *KINDS["vegetable"]},
    "empty or full": {"bowl", "cup", "mug", "wine glass", "plate", "jar", "basket", "trash can"},
    "open or closed": {"door", "laptop", "umbrella", "book", "suitcase", "refrigerator", "box"},
}


def photos_to_label(data: Path, count: int) -> list[Path]:
    """No validation or test photo is among them, since the teacher may have seen its answers."""
    with (data / "scenes.csv").open() as scenes, (data / "crowd-labels.csv").open() as crowd:
        splits = {data / row["image"]: row["split"] for row in csv.DictReader(scenes)}
        held_out = {data / "images" / row["image"] for row in csv.DictReader(crowd)}
    held_out.update(path for path, split in splits.items() if split != "train")
    forbidden = set(map(content_hash, held_out))
    dice = random.Random(0)
    photos = [path for path in sorted(splits) if dice.random() < SHARE_OF_SCENES]
    photos += sorted((data / "images" / "unlabelled").iterdir())
    dice.shuffle(photos)
    return [path for path in photos if content_hash(path) not in forbidden][:count]


@cache
def suited() -> set[Pair]:
    return set(broad_vocabulary().pairs(suited_pairs().nonzero()[0]))


def questions_about(name: str) -> dict[str, str]:
    """By their kind in `LEAST_CONFIDENCE`. Nothing is asked of a person's hair or body."""
    questions = {"presence": f"is there a {name}?"}
    if name in PEOPLE:
        name, questions = "person", {"who": "is the person a man, woman, boy or girl?"}
    for group, question in (
        ("colour", "what color is the {}?"),
        ("material", "what is the {} made of?"),
    ):
        if any((word, name) in suited() for word in broad_words().attributes[group]):
            questions[group] = question.format(name)
    if name in (*PEOPLE, *KINDS["animal"], *KINDS["flier"]):
        questions["action"] = f"what is the {name} doing?"
    for choice, objects in CHOICES.items():
        if name in objects:
            questions["choice"] = f"is the {name} {choice}?"
    return questions


def unmistakable(things: list[Detection]) -> Iterator[Detection]:
    """The teacher sees the whole photo, so "the dog" must be far the largest of its dogs."""
    for thing in things:
        namesakes = (o for o in things if o is not thing and o.name in objects_meant_by(thing.name))
        if all(area(thing.box) > LEAD_OVER_NAMESAKES * area(other.box) for other in namesakes):
            yield thing


def ask_about(picture: Image.Image, detector: Detector, teacher: "Teacher") -> list[dict]:
    """Each main thing's name, box and share of the photo, with the teacher's answers."""
    things = [
        {"name": each.name, "box": each.box, "share": share, "answers": {}}
        for each in unmistakable(main_objects(detector(picture, everyday_objects()), picture.size))
        if (share := area(each.box) / (picture.width * picture.height)) >= LEAST_SHARE
    ][:THINGS_A_PHOTO]
    asked = [(t, kind, text) for t in things for kind, text in questions_about(t["name"]).items()]
    answers = teacher.ask(picture, [text for _, _, text in asked]) if asked else []
    for (thing, kind, _), answer in zip(asked, answers, strict=True):
        thing["answers"][kind] = answer
    return things


def confident_pairs(thing: dict) -> list[Pair]:
    """None if the teacher doubts the detector's name. It tells people apart better itself."""
    sure = {k: word for k, (word, p) in thing["answers"].items() if p >= LEAST_CONFIDENCE[k]}
    name = thing["name"] if sure.pop("presence", None) == "yes" else sure.pop("who", "")
    if "action" in sure and (sure["action"], name) in suited():
        sure.pop("choice", None)  # "Walking" says more than "standing".
    pairs = (broad_words().respell((word, name)) for word in sure.values())
    return [pair for pair in pairs if pair in suited() and pair not in UNLEARNED]


def rows_of(image: str, things: list[dict], *, has_labels: bool) -> Iterator[tuple[str, ...]]:
    for thing in things:
        boxes = [box_text(thing["box"])] if thing["share"] <= MOST_SHARE_OF_A_CROP else []
        is_subject = thing["share"] >= LEAST_SHARE_OF_A_SUBJECT and thing["name"] not in BACKDROPS
        if is_subject and not has_labels:
            boxes.append("")
        yield from ((image, *pair, box) for box in boxes for pair in confident_pairs(thing))


def write_table(answers: Path, data: Path, table: Path) -> None:
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "attribute", "object", "box", "split"])
        for name, things in map(json.loads, answers.read_text().splitlines()):
            image = os.path.relpath(data / name, table.parent)
            rows = dict.fromkeys(rows_of(image, things, has_labels="unlabelled" not in name))
            writer.writerows((*row, "train") for row in rows)


def main(data: Path, out: Path, /, photos: int = 1_400) -> None:
    out.mkdir(parents=True, exist_ok=True)
    answers = out / "answers.jsonl"
    answers.touch()
    if waiting := photos_to_label(data, photos)[len(answers.read_text().splitlines()) :]:
        from blip_teacher import Teacher  # transformers is slow to import.

        backbone = load_backbone(DEFAULT_BACKBONE, fast=True)
        detector, teacher = load_detector(backbone), Teacher(backbone.runtime)
        detector.side = 480  # The photos have 256 pixels a side.
        with answers.open("a") as file:
            for path in tqdm(waiting, unit="photo"):
                things = ask_about(load_photo(path), detector, teacher)
                print(json.dumps([str(path.relative_to(data)), things]), file=file, flush=True)
    write_table(answers, data, out / "regions.csv")


if __name__ == "__main__":
    tyro.cli(main)
