"""Labelling a catalogue in the Collection tab, one field at a time."""

import io
import shutil

import pandas as pd
import pytest

from czsl_core.collection.download import label_table
from czsl_core.collection.labels import Edit
from czsl_core.collection.review import review_dataset
from czsl_core.data.loading import Columns
from czsl_core.errors import UserError
from czsl_core.ui.options import Limits
from czsl_core.ui.tabs.collection import commands, intake
from czsl_core.ui.tabs.collection.shelf import Shelf

LIMITS = Limits()
SHOP = """sku,image,type,colour,fit
1,red-net-0.png,cap,red,slim
2,red-net-1.png,cap,,loose
3,red-net-2.png,,blue,
"""


@pytest.fixture
def table(tiny_data, tmp_path):
    folder = shutil.copytree(tiny_data.parent, tmp_path / "shop")
    (folder / "shop.csv").write_text(SHOP)
    return folder / "shop.csv"


def shown(collection):
    return [collection.labels.confirmed.get(photo) for photo in collection.labels.photos]


def test_each_field_keeps_its_own_labels_and_the_download_has_them_all(start, table):
    workspace, columns = start(), (["colour", "fit", "season"], "type")
    with pytest.raises(UserError, match="its header has"):
        intake.open_path(workspace, LIMITS, "", str(table), False)
    colour = intake.use_columns(workspace, LIMITS, "", str(table), columns, False)
    first, second, third = colour.labels.photos
    assert shown(colour) == [(("red", "cap"),), None, None]
    colour.labels.apply([Edit("set", second, ("", "cap"), ("green", ""))])

    season = intake.use_field(workspace, LIMITS, colour.id, "season")
    season.labels.apply([Edit("set", third, None, ("winter", "hat"))])
    fit = intake.use_field(workspace, LIMITS, colour.id, "fit")
    assert shown(fit) == [(("slim", "cap"),), (("loose", "cap"),), None]
    fit.labels.apply([Edit("remove", first, ("slim", "cap"))])
    with pytest.raises(UserError, match="had changed"):  # A page that still shows the colours.
        commands.apply(fit, commands.Click(name="accept", collection=fit.id, field="colour"))

    others = [labels for labels in Shelf.of(workspace).every_field(fit) if labels.field != "fit"]
    download = label_table(fit.labels, {}, fit.locations, others)
    rows = pd.read_csv(io.BytesIO(download), dtype=str, keep_default_na=False)
    assert rows[["sku", "type", "colour", "fit", "season"]].to_numpy().tolist() == [
        ["1", "cap", "red", "", ""],
        ["2", "cap", "green", "loose", ""],
        ["3", "hat", "blue", "", "winter"],
    ]
    intake.send_to_train(workspace, LIMITS, fit)
    assert {" ".join(sample.pair) for sample in workspace.data.dataset.samples} == {
        *("red cap", "green cap", "loose cap", "blue hat", "winter hat")
    }
    assert workspace.data.dataset.fields == ("colour", "fit", "season")
    assert Shelf.of(start()).latest().field == "fit"


def test_a_review_suggests_only_values_of_the_same_field(tiny_data):
    rows = pd.read_csv(tiny_data).assign(size=["small", "large"] * 48)
    rows.loc[0, "object"] = ""
    columns = Columns(attribute="attribute,size", photo_folder=tiny_data.parent)
    verdicts = review_dataset(rows, columns=columns, backbone="tiny-siglip").verdicts
    sizes = {"small", "large"}
    assert len(verdicts) == 2 * 95
    assert all((v.label[0] in sizes) == (v.suggested[0] in sizes) for v in verdicts)
