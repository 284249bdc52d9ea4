"""Whatever a user does to a collection, and in whatever order, no label is lost or doubled.

The model is a dictionary from a photo's bytes to its label.
"""

import csv
import io
import shutil
import tempfile
from collections import Counter
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from PIL import Image

from czsl_core.collection.download import label_table
from czsl_core.collection.labels import Edit
from czsl_core.ui.options import Limits
from czsl_core.ui.state.uploads import Upload
from czsl_core.ui.state.workspace import Visitors
from czsl_core.ui.tabs.collection import intake
from czsl_core.ui.tabs.collection.shelf import Shelf

# There are few names, so that one photo often takes the name that another had.
NAMES = st.sampled_from([f"{folder}{stem}.png" for folder in ("", "inner/") for stem in "abcde"])
PAIRS = st.sampled_from([("red", "cap"), ("blue", "belt"), ("old", "hat")])
PLACES = st.integers(0, 11)
TABLE = "image,attribute,object,sku\na.png,red,cap,1\nb.png,blue,belt,2\nc.png,,,3\n"


def _photo(number):
    stream = io.BytesIO()
    Image.new("RGB", (4, 4), (number, 0, 0)).save(stream, "PNG")
    return stream.getvalue()


def _pick(items, place):
    return sorted(items)[place % len(items)]


class CollectionMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root, self.numbers = Path(tempfile.mkdtemp()).resolve(), count()
        self.folder, self.labels, self.uploaded = self.root / "shop", {}, set()
        self.id = ""

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(has_table=st.booleans())
    def open_a_folder(self, has_table):
        (self.folder / "inner").mkdir(parents=True)
        for number, stem in enumerate("abcd"):
            (self.folder / f"{stem}.png").write_bytes(_photo(number))
        if has_table:
            (self.folder / "shop.csv").write_text(TABLE)
            self.labels = {_photo(0): ("red", "cap"), _photo(1): ("blue", "belt")}
        self.restart()
        self.enter_the_path()

    @rule()
    def restart(self):
        self.workspace = Visitors(self.root, self.root / "runs", 10).admit(None)

    @rule()
    def enter_the_path(self):
        self.id = intake.open_path(self.workspace, Limits(), self.id, str(self.folder), False).id

    @rule(place=PLACES, pair=PAIRS)
    def label(self, place, pair):
        labels = self._open().labels
        photo = _pick(labels.photos, place)
        labels.apply([Edit("set", photo, typed=pair)])
        self.labels[photo.read_bytes()] = pair

    @rule(moves=st.lists(st.tuples(PLACES, NAMES), min_size=1, max_size=3))
    def move_photos(self, moves):
        for place, name in moves:
            if not (self.folder / name).exists():
                _pick(self._files(), place).rename(self.folder / name)

    @rule(place=PLACES, name=NAMES)
    def copy_a_photo(self, place, name):
        if not (self.folder / name).exists():
            shutil.copy(_pick(self._files(), place), self.folder / name)
            self.enter_the_path()

    @rule(number=st.integers(2, 6), name=NAMES)
    def upload(self, number, name):
        self._send(Path(name).name, _photo(number))
        self.uploaded.add(_photo(number))

    @rule(name=st.sampled_from(["shop.csv", "shop-labels.csv"]))
    def save_the_download(self, name):
        (self.folder / name).write_bytes(self._download())

    @rule()
    def upload_the_download(self):
        self._send("shop-labels.csv", self._download())

    @rule()
    def rename_the_folder(self):
        self.folder = self.folder.rename(self.folder.with_name(f"shop-{next(self.numbers)}"))

    @rule(restarts=st.booleans())
    def move_the_folder_to_another_disk(self, restarts):
        old, self.folder = self.folder, self.root / f"disk-{next(self.numbers)}" / "shop"
        shutil.copytree(old, self.folder)
        shutil.rmtree(old)
        if restarts:
            self.restart()
        self.enter_the_path()

    @precondition(lambda self: self.uploaded)
    @rule(how_many=st.integers(1, 4))
    def open_copies_in_another_tab(self, how_many):
        (copies := self.root / f"copies-{next(self.numbers)}").mkdir()
        for number in range(how_many):
            (copies / f"{number}.png").write_bytes(_photo(number))
        other = intake.open_path(self.workspace, Limits(), self.id, str(copies), False)
        assert other.labels.photos == sorted(copies.iterdir())

    @invariant()
    def every_photo_is_there_once_with_its_label(self):
        labels = self._open().labels
        shown = Counter(photo.read_bytes() for photo in labels.photos)
        in_folder = Counter(file.read_bytes() for file in self._files())
        assert shown == in_folder + Counter(self.uploaded - in_folder.keys())
        confirmed = {(photo.read_bytes(), label) for photo, label in labels.confirmed.items()}
        assert confirmed == {(photo, (pair,)) for photo, pair in self.labels.items()}

    @invariant()
    def the_download_has_one_row_for_each_photo(self):
        labels = self._open().labels
        rows = csv.DictReader(io.StringIO(self._download().decode("utf-8-sig")))
        expected = [
            (labels.name_of(photo), *labels.confirmed.get(photo, [("", "")])[0])
            for photo in labels.photos
        ]
        assert sorted((r["image"], r["attribute"], r["object"]) for r in rows) == sorted(expected)

    def _open(self):
        return Shelf.of(self.workspace).get(self.id)

    def _files(self):
        return list(self.folder.rglob("*.png"))

    def _download(self):
        collection = self._open()
        return label_table(collection.labels, {}, collection.locations)

    def _send(self, name, content):
        (file := self.root / "sent").write_bytes(content)
        intake.add_upload(self.workspace, Limits(), self.id, [Upload(file, name)], False)


@pytest.mark.parametrize(
    "steps",
    [
        # Two rows come to mean one copy, when a path is taken for the ending of another.
        [
            ("copy_a_photo", 2, "inner/c.png"),
            ("upload_the_download",),
            ("move_photos", [(2, "inner/b.png")]),
        ],
        # A row that a later table had replaced comes back, when the copies change places.
        [
            ("upload_the_download",),
            ("copy_a_photo", 0, "e.png"),
            ("save_the_download", "shop-labels.csv"),
            ("enter_the_path",),
            ("label", 0, ("old", "hat")),
            ("move_photos", [(0, "inner/b.png")]),
        ],
    ],
)
def test_orders_that_only_a_long_search_finds(steps):
    machine = CollectionMachine()
    for name, *arguments in [("open_a_folder", True), *steps]:
        getattr(machine, name)(*arguments)
        machine.every_photo_is_there_once_with_its_label()
        machine.the_download_has_one_row_for_each_photo()
    machine.teardown()


TestCollection = CollectionMachine.TestCase
# Shrinking a failure would take minutes, and twenty steps can be read as they are.
TestCollection.settings = settings(max_examples=30, stateful_step_count=20, phases=[Phase.generate])
