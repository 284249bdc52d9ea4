"""A picture of two of the tiny dataset's photos, and a detector that knows where they are."""

from PIL import Image

from czsl_core.regions.detection import Detection

ON_THE_SHELF = {"red fence": (10, 20, 42, 52), "blue net": (70, 40, 102, 72)}


def make_shelf(photos, folder):
    picture = Image.new("RGB", (120, 80), "white")
    for name, box in ON_THE_SHELF.items():
        picture.paste(Image.open(photos / f"{name.replace(' ', '-')}-6.png"), box[:2])
    picture.save(folder / "shelf.png")
    return folder / "shelf.png"


def find_on_the_shelf(picture, names):
    first, second = ON_THE_SHELF.values()
    return [Detection(first, "box", 0.9), Detection(second, "box", 0.8)]
