"""Each convention for a box gives the right pixels, or a refusal that names the cause."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from czsl_core.data.box_formats import to_edges
from czsl_core.data.boxes import file_and_box
from czsl_core.data.images import load_photo
from czsl_core.data.loading import Columns, read_listing
from czsl_core.errors import UserError

CAP, BELT = (100, 50, 300, 150), (350, 100, 450, 200)
BOTH = [("red cap", CAP), ("blue belt", BELT)]
IN_PERCENT = {"red cap": (20, 20, 40, 40), "blue belt": (70, 40, 20, 40)}


@pytest.fixture(autouse=True)
def scene(tmp_path):
    Image.new("RGB", (500, 250)).save(tmp_path / "1.png")


def read(source, **columns):
    entries = read_listing(source, columns=Columns(**columns)).entries
    return [(" ".join(entry.pair), file_and_box(entry.path)[1]) for entry in entries]


@pytest.fixture
def boxes(table):
    def write(header, *rows):
        labels = ("red cap", "blue belt", "red belt")
        lines = [f"1.png,{label},{row}" for label, row in zip(labels, rows, strict=False)]
        return table("\n".join([f"image,label,{header}", *lines]))

    return write


@pytest.fixture
def export(table):
    return lambda content: table(json.dumps(content), "export.json")


@pytest.mark.parametrize(
    ("header", "cap", "belt", "box_format"),
    [
        ("xmin,xmax,ymin,ymax", "1e+02,3.0E2,50,150", '350,"450,2",100,200px', None),
        ("x0,y0,x1,y1", "100,50,300,150", "450,200,350,100", None),
        ("xmin,ymin,width,height", "100,50,200,100", "350,200,100,-100", None),
        ("x_center,y_center,w,h", "200,100,200,100", "400,150,100,100", None),
        ("x,y,w,h,width,height", "200,100,400,200,1000,500", "700,200,200,200,1000,500", None),
        ("x1,y1,x2,y2,width,height", "100,50,300,150,200,100", "350,100,450,200,100,100", None),
        ("polygon", "100 50 300 70 150 150", '"[[350,100],[450,100],[400,200]]"', None),
        ("bbox", '"[100, 50, 200, 100]"', "350;100;100;100", "xywh"),
        ("x,y,w,h", ".4,.4,.4,.4", ".8,.6,.2,.4", "cxcywh-fraction"),
        ("left,top,right,bottom", "20,20,60,60", "70,40,90,80", "xyxy-percent"),
        ("left,top,right,bottom", "100,50,300,150", "350,100,450,200", "xywh-percent"),
        ("bbox_0,bbox_1,bbox_2,bbox_3", "100,50,300,150", "350,100,450,200", "xyxy"),
    ],
)
def test_each_convention_gives_the_same_boxes(boxes, header, cap, belt, box_format):
    assert read(boxes(header, cap, belt), box_format=box_format) == BOTH


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("bbox", ["100 50 200 100"], "could be edges, a corner and a size, or a centre"),
        ("x_norm,y_norm,w_norm,h_norm", [".4,.4,.4,.4"], "could be edges"),
        ("left,top,right,bottom", ["0,0,1,1", ".1,.2,1.002,.9"], "fractions"),
        ("x,y,w,h", ["20,20.5,40,40"], "percent"),
        ("box", ["100 50 200 100", "350 100 100 100"], "width and a height"),
        ("x,y,w,h", ["200,100,200,100", "450,150,100,100", "60,60,99,99"], "the centre"),
        ("x1,y1,x2,y2", ["9,9,900,90", "9,9,90,400", "9,9,90,90"], "resized"),
        ("x1,y1,x2,y2,x3,y3,x4,y4", ["9,9,200,9,200,90,9,90"], "cannot be read as boxes"),
        ("left,top,right", ["9,9,200"], "regions in 'left', 'top', 'right'"),
        ("shape", ['"{""x"": 9, ""y"": 9, ""width"": 20, ""height"": 20}"'], "regions in 'shape'"),
    ],
)
def test_a_table_in_doubt_is_refused_whole(boxes, header, rows, cause):
    path = boxes(header, *rows)
    with pytest.raises(UserError, match=cause) as refusal:
        read(path, skip_bad_rows=True)
    assert "--box-format" in refusal.value.hint
    assert {box for _, box in read(path, box_format="none")} == {None}


@pytest.mark.parametrize(
    ("header", "row", "box_format", "cause"),
    [
        ("box", "0 0 .5 .5", "xyxy", "look like fractions"),
        ("box", "100 50 300 150", "xyxy-fraction", "too large to be fractions"),
        ("box", "100 50 300 150", "yolo", "no box format 'yolo'"),
        ("x1,y1,x2,y2", '100,50,"1,300",150', None, "1,300, which could be a decimal or thousands"),
        ("x1,y1,x2,y2", "10%,5%,30%,15%", None, "row 2: A box is four numbers"),
        ("x,y,w,h,angle", "100,50,200,100,30", None, "how 'angle' turns"),
        ("box,width,height", "9 9 200 200,400,400", None, "row 2: .*400 x 400.* 500 x 250"),
    ],
)
def test_other_refusals_name_their_cause(boxes, header, row, box_format, cause):
    with pytest.raises(UserError, match=cause):
        read(boxes(header, row), box_format=box_format)


def test_a_chosen_format_ends_the_doubt(boxes):
    assert read(boxes("x,y,w,h", "20,20.5,40,40"), box_format="xywh")[0][1] == (20, 21, 60, 61)


def test_a_row_with_only_another_kind_of_region_is_not_the_whole_photo(boxes):
    with pytest.raises(UserError, match=r"row 3: It has no box, and its region in 'mask'"):
        read(boxes("box,mask", "100 50 300 150,", ",5 1 9 2"))


def test_a_catalogues_measurements_are_not_boxes(boxes):
    header = "top,bottom,width,height,box_width,box_height,box_size,location"
    assert read(boxes(header, "8,6,30,20,32,22,30 x 20 x 10,48.1 11.5")) == [("red cap", None)]


def test_a_missing_photo_keeps_its_box(tmp_path, boxes):
    (tmp_path / "1.png").unlink()
    assert read(boxes("x,y,w,h", "100,50,200,100", "350,100,100,100")) == BOTH


def test_a_frame_with_missing_boxes(tmp_path):
    frame = pd.DataFrame({"label": ["red cap", "blue belt"], "bbox": [np.array(CAP), None]})
    frame["image"] = str(tmp_path / "1.png")
    assert read(frame, box_format="xyxy") == [("red cap", CAP), ("blue belt", None)]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_box_on_the_stored_pixels_is_turned_with_the_photo(tmp_path, boxes, orientation, format):
    image, exif = Image.new("RGB", (500, 250)), Image.Exif()
    image.paste("red", (100, 50, 320, 120))
    exif[274] = orientation
    image.save(tmp_path / "1.png", format, exif=exif)
    listing = read_listing(boxes("box,image_width,image_height", "200 100 640 240,1000,500"))
    assert load_photo(listing.entries[0].path).getcolors() == [(220 * 70, (255, 0, 0))]
    assert "1000 x 500 pixels, and is 250 x 500" in " ".join(listing.notes)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.tuples(*[st.floats(1, 500)] * 4), st.floats(-360, 360), st.booleans())
def test_a_rotated_box_gives_the_rectangle_around_its_corners(box, degrees, about_centre):
    x, y, width, height = box
    # With y pointing down, multiplying by e^(i angle) turns a point clockwise.
    pivot = complex(x + width / 2, y + height / 2) if about_centre else complex(x, y)
    corners = np.array([complex(x + dx, y + dy) for dx in (0, width) for dy in (0, height)])
    turned = pivot + (corners - pivot) * np.exp(1j * math.radians(degrees))
    (edges,) = to_edges(np.array([box]), "xywh", np.array([degrees]), about_centre=about_centre)
    expected = [turned.real.min(), turned.imag.min(), turned.real.max(), turned.imag.max()]
    assert edges == pytest.approx(expected, abs=1e-6)


def corner_box(x, y, width, height):
    return {"x": x, "y": y, "width": width, "height": height}


def test_create_ml_gives_the_centre(export):
    centres = {"red cap": (200, 100, 200, 100), "blue belt": (400, 150, 100, 100)}
    things = [{"label": label, "coordinates": corner_box(*box)} for label, box in centres.items()]
    assert read(export([{"image": "1.png", "annotations": things}])) == BOTH


def test_a_photos_width_does_not_hide_that_of_its_box(export):
    thing = {"label": "red cap", "bbox": corner_box(100, 50, 200, 100)}
    record = {"image": "1.png", "width": 500, "height": 250, "things": [thing]}
    assert read(export([record])) == BOTH[:1]


def test_every_box_of_a_record_is_kept(export):
    listed = [[100, 50, 200, 100], [350, 100, 100, 100]]
    objects = {"bbox": listed, "category": ["red cap", "blue belt"]}
    assert read(export([{"file_name": "1.png", "objects": objects}]), box_format="xywh") == BOTH
    record = {"image": "1.png", "boxes": [corner_box(*box) for box in listed]}
    assert read(export([record | {"labels": ["red cap", "blue belt"]}])) == BOTH
    assert read(export([record | {"label": "red cap"}])) == [("red cap", CAP), ("red cap", BELT)]


def test_boxes_with_their_own_annotation_ids_do_not_outvote_each_other(boxes):
    path = boxes("annotation_id,annotator,box", "1,ann,100 50 300 150", "2,ann,350 100 450 200")
    assert read(path) == BOTH


def test_label_studios_short_export(export):
    size = {"original_width": 500, "original_height": 250, "rotation": 0}
    regions = [corner_box(*box) | size | {"rectanglelabels": [n]} for n, box in IN_PERCENT.items()]
    assert read(export([{"image": "1.png", "label": regions}])) == BOTH
    with pytest.raises(UserError, match="export the project as JSON"):
        read(export([{"image": "1.png", "label": regions, "fit": ["wide", "slim"]}]))
    task = {"image": "1.png", "attribute": {"choices": ["red", "old"]}, "object": "cap"}
    assert read(export([task])) == [("red cap", None), ("old cap", None)]


def test_label_studios_shapes(export):
    def task(*shapes):
        size = {"original_width": 500, "original_height": 250}
        results = [
            size | {"from_name": "label", "type": "labels", "value": shape | {"labels": [label]}}
            for label, shape in zip(IN_PERCENT, shapes, strict=True)
        ]
        return export([{"data": {"image": "1.png"}, "annotations": [{"result": results}]}])

    # Turned a quarter about (300, 50), a box 100 wide and 200 high lies to the left of that corner.
    turned = corner_box(60, 20, 20, 80) | {"rotation": 90}
    assert read(task(turned, {"points": [[70, 40], [90, 50], [80, 80]]})) == BOTH
    with pytest.raises(UserError, match="of the type 'ellipse'"):
        read(task(turned, {"x": 50, "y": 50, "radiusX": 9, "radiusY": 9}))


def coco(cap, belt, categories=("cap", "belt"), **more):
    return more | {
        "images": [{"id": 1, "file_name": "1.png", "width": 500, "height": 250}],
        "categories": [{"id": at, "name": name} for at, name in enumerate(categories)],
        "annotations": [
            {"id": 71, "image_id": "1", "category_id": 0, "bbox": ["100", "50", "2e2", 100]} | cap,
            {"id": 72, "image_id": 1, "category_id": "1", "bbox": [350, 100, 100, 100]} | belt,
        ],
    }


FLAGS = {"truncated": True, "difficult": 1, "score": 0.9, "z_order": 2, "blur": 0.3}
RED, BLUE = {"attributes": {"colour": "red"}}, {"attributes": {"colour": "blue"}}
COLOURS = [{"id": at, "name": n, "supercategory": "colour"} for at, n in enumerate(["red", "blue"])]


@pytest.mark.parametrize(
    "content",
    [
        coco({"attribute_ids": [0]}, {"attribute_ids": [1]}, attributes=COLOURS),
        coco({"colour": "red", "iscrowd": 0, "label_id": "a1"}, {"colour": "blue", **FLAGS}),
        coco({"attributes": {"colour": "red", **FLAGS}, "tool": "brush"}, BLUE),
        coco({"attributes": FLAGS | {"dim": True}}, {"by": "ann"}, ("red cap", "blue belt")),
        coco({"attributes": {"colour": "red", "rotation": 90}, "bbox": [150, 0, 100, 200]}, BLUE),
        coco(
            RED, BLUE | {"bbox": [], "segmentation": [[350, 100, 400, 120], [450, 200, 360, 199]]}
        ),
    ],
)
def test_cocos_variants(export, content):
    assert read(export(content)) == BOTH


def test_a_category_of_two_words_stays_whole_beside_attributes(export):
    path = export(coco({"colour": "red"}, {"colour": "blue"}, ("cap, beanie", "tool belt")))
    assert read(path) == [("red cap, beanie", CAP), ("blue tool belt", BELT)]


def test_a_category_with_no_attribute_is_left_out_and_counted(export):
    listing = read_listing(export(coco({}, {}, ("red cap", "leaf"))))
    assert [entry.pair for entry in listing.entries] == [("red", "cap")]
    assert "annotation 72" in listing.problems[0].message


def test_an_empty_coco_box_is_named_by_its_annotation(export):
    with pytest.raises(UserError, match=r"annotation 72 of 1\.png: .* its width is 0"):
        read(export(coco(RED, BLUE | {"bbox": [5, 5, 0, 10]})))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("red cap/1.xml", "<annotation><object/></annotation>"),
        ("labels/1.txt", "0 0.5 0.5 0.2 0.2\n"),
        ("red cap/1.json", '{"shapes": [{"label": "cap", "points": [[1, 1], [5, 5]]}]}'),
        ("instances.json", json.dumps(coco({}, {}))),
        ("boxes.csv", "image,xmin,ymin,xmax,ymax\nred cap/1.png,1,1,5,5"),
    ],
)
def test_labelled_folders_do_not_stand_in_for_unread_boxes(tmp_path, photo, table, name, content):
    photo("red cap/1.png"), photo("blue belt/2.png"), table(content, name)
    with pytest.raises(UserError, match=f"annotations in {name} are not used"):
        read(tmp_path)
    assert read(tmp_path, box_format="none") == [("blue belt", None), ("red cap", None)]
