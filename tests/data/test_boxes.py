"""Datasets whose samples are parts of photos."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from czsl_core.data.checks import require_readable
from czsl_core.data.duplicates import near_duplicates, photo_groups
from czsl_core.data.images import content_hash, load_photo
from czsl_core.data.inspection import inspect_dataset
from czsl_core.data.loading import Columns, load_dataset, read_listing
from czsl_core.data.splits import record_split
from czsl_core.errors import UserError

RED, BLUE = (200, 0, 0), (0, 0, 200)


@pytest.fixture
def halves(tmp_path):
    image = Image.new("RGB", (40, 20), RED)
    image.paste(BLUE, (20, 0, 40, 20))
    (tmp_path / "images").mkdir()
    image.save(tmp_path / "images/1.png")
    return tmp_path / "images/1.png"


def crops(source, **options):
    """Each label with the size and the colours of its picture."""
    entries = read_listing(source, **options).entries
    pictures = [load_photo(entry.path) for entry in entries]
    return [
        (" ".join(entry.pair), picture.size, {colour for _, colour in picture.getcolors()})
        for entry, picture in zip(entries, pictures, strict=True)
    ]


BOTH = [("red cap", (20, 20), {RED}), ("blue belt", (15, 10), {BLUE})]


@pytest.mark.parametrize(
    ("columns", "first", "second"),
    [
        ("left,top,right,bottom", "0,0,20,20", "25,10,45,20"),
        ("XMin,YMin,XMax,YMax", "0,0,20.2,20", "25,10,40,20"),
        ("x,y,width,height", "0,0,20,20", "25,10,15,10"),
        ("box", '"0,0,20,20"', '"[25, 10, 40, 20]"'),
    ],
)
def test_box_columns_give_crops(tmp_path, halves, table, columns, first, second):
    rows = f"images/1.png,red,cap,{first}\nimages/1.png,blue,belt,{second}"
    table(f"image,attribute,object,{columns}\n{rows}")
    assert crops(tmp_path) == BOTH
    assert not read_listing(tmp_path).unlabelled


def test_a_blank_box_is_the_whole_photo_and_a_column_of_words_is_no_box(halves, table):
    whole = ("red cap", (40, 20), {RED, BLUE})
    header = "image,attribute,object,box\n"
    assert crops(table(header + "images/1.png,red,cap,gift box 2")) == [whole]
    path = table(header + "images/1.png,red,cap,\nimages/1.png,red,cap,0 0 20 20")
    assert crops(path) == [whole, BOTH[0]]


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ("5,5,5,9", "row 3: The box 5,5,5,9 is empty"),
        ("0.1,0.1,0.9,0.9", "row 3: .*fractions"),
        ("1,2,,", "row 3: A box is four numbers"),
        ("50,0,60,9", "row 3 .*lies outside its 40 x 20 pixels"),
    ],
)
def test_a_bad_box_is_named_by_its_row(halves, table, box, cause):
    rows = "".join(f"images/1.png,red,cap,{one}\n" for one in ("0,0,9,9", box))
    path = table("image,attribute,object,left,top,right,bottom\n" + rows)
    with pytest.raises(UserError, match=cause):
        require_readable(load_dataset(path), skip_bad=False)


def coco(**attributes):
    shapes = {"cap": [0, 0, 20, 20], "belt": [25, 10, 15, 10]}
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": "1.png"}, {"id": 8, "file_name": "2.png"}],
            "categories": [{"id": name, "name": name} for name in shapes],
            "annotations": [
                {"image_id": 7, "category_id": name, "bbox": box, "segmentation": [[1, 2]]}
                | {"attributes": {"occluded": True, "rotation": 0.0, **attributes.get(name, {})}}
                for name, box in shapes.items()
            ],
        }
    )


def test_coco_as_cvat_exports_it(tmp_path, halves, photo, table):
    photo("images/2.png")
    name = "annotations/instances_default.json"
    path = table(coco(cap={"Farbe": "red"}, belt={"Farbe": "blue"}), name)
    assert crops(tmp_path) == crops(path) == BOTH
    assert [path.name for path in read_listing(tmp_path).unlabelled] == ["2.png"]
    assert load_dataset(path).groups == {}

    cap = {"colour": "red", "worn": True}
    table(coco(cap=cap, belt={"colour": "__undefined__", "worn": False, "fit": "wide"}), name)
    assert load_dataset(path).groups == {"red": "colour", "worn": "worn", "wide": "fit"}
    assert crops(path, columns=Columns(attribute="colour")) == BOTH[:1]

    table(coco(), name)
    with pytest.raises(UserError, match="COCO's JSON with objects but no attributes"):
        load_dataset(tmp_path)


def test_label_studios_rectangles(halves, table):
    size = {"original_width": 40, "original_height": 20}
    regions = {("red", "cap"): (0, 0, 50, 100), ("blue", "belt"): (62.5, 50, 37.5, 50)}
    results = [
        size
        | {"id": pair[1], "from_name": role, "type": kind}
        | {"value": dict(zip(("x", "y", "width", "height"), box, strict=True)) | {kind: [word]}}
        for pair, box in regions.items()
        for role, kind, word in zip(
            ("attribute", "object"), ("choices", "rectanglelabels"), pair, strict=True
        )
    ]
    task = {"data": {"image": "images/1.png"}, "annotations": [{"result": results}]}
    assert crops(table(json.dumps([task]), "export.json")) == BOTH


@pytest.fixture
def scenes(tmp_path, table):
    """Twelve photos, each with six crops of one pair, and a pair whose crops are of one photo."""
    rows = []
    for number in range(12):
        noise = np.random.default_rng(number).integers(0, 255, (8, 48, 3), dtype=np.uint8)
        Image.fromarray(noise).save(tmp_path / f"{number}.png")
        pair = "old,cup" if number == 0 else "red,cap"
        rows += [f"{number}.png,{pair},{left} 0 {left + 8} 8" for left in range(0, 48, 8)]
    return table("\n".join(["image,attribute,object,box", *rows]))


def test_the_crops_of_a_photo_stay_in_one_split_and_one_fold(scenes):
    dataset = load_dataset(scenes)
    paths = [sample.path for sample in dataset.samples]
    assert (
        len({(sample.path.name.partition("#")[0], sample.split) for sample in dataset.samples})
        == 12
    )
    assert {sample.split for sample in dataset.samples} == {"train", "val", "test"}
    assert len(set(photo_groups(paths).values())) == 12
    assert len(set(map(content_hash, paths))) == 72 and not near_duplicates(paths)
    assert not {"leak", "conflict", "duplicate"} & {
        p.kind for p in inspect_dataset(dataset).problems
    }


def test_a_saved_split_of_crops_outlasts_moving_them(tmp_path_factory, scenes):
    dataset = load_dataset(scenes, seed=3)
    moved = shutil.copytree(scenes.parent, tmp_path_factory.mktemp("moved") / "data")
    restored = load_dataset(moved, saved_split=record_split(dataset))
    assert [s.split for s in restored.samples] == [s.split for s in dataset.samples]


def test_crops_of_one_photo_on_both_sides_of_a_split(halves, table):
    header = "image,attribute,object,box,split\n"
    train, test = "images/1.png,red,cap,0 0 9 9,train\n", "images/1.png,red,cap,9 9 19 19,test\n"
    problem = inspect_dataset(load_dataset(table(header + train + test))).problems[0]
    assert problem.kind == "leak" and "parts of one photo" in problem.message
    both = load_dataset([table(header + train, "a.csv"), table(header + test, "b.csv")])
    assert [sample.split for sample in both.samples] == ["test"]


def test_a_crop_of_a_link_cannot_leave_an_upload(tmp_path, halves, table):
    path = table("image,attribute,object,box\nlink.png,red,cap,0 0 9 9", "upload/l.csv")
    (path.parent / "link.png").symlink_to(halves)
    with pytest.raises(UserError, match="outside the upload"):
        load_dataset(path, confine_to=path.parent)


def test_crops_train_and_are_evaluated_and_reviewed(czsl, scenes, tmp_path_factory):
    out, tiny = tmp_path_factory.mktemp("run"), ("--backbone", "tiny-siglip")
    czsl("train", "--data", scenes, "--out", out, "--method", "linear-probe", *tiny)
    assert json.loads(czsl("evaluate", "--model", out, "--data", scenes, "--json").out)["images"]
    assert len(czsl("review", "--data", scenes, "--all", "--json", *tiny).out.splitlines()) == 72
