"""No label is lost: not by moving photos, by editing a table, or by a page that is out of date."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from czsl_core.collection.labels import Edit
from czsl_core.collection.store import FORMAT
from czsl_core.errors import UserError

CAP, BELT, HAT = ("red", "cap"), ("blue", "belt"), ("old", "hat")


def _set(labels, name, pair, **options):
    (photo,) = (photo for photo in labels.photos if labels.name_of(photo) == name)
    labels.apply([Edit("set", photo, typed=pair)], **options)


def _shown(labels):
    return {labels.name_of(photo): list(pairs) for photo, pairs in labels.confirmed.items()}


def _table(shop, pair, name="shop.csv"):
    (shop / name).write_text(f"image,attribute,object\na.png,{','.join(pair)}\n")
    return shop / name


def test_labels_and_words_follow_the_photos(shop, open_labels, snapshot):
    before, labels = snapshot(shop), open_labels(shop)
    _set(labels, "a.png", CAP)
    labels.use_words(["red"], [])
    assert snapshot(shop) == before

    moved = shop.rename(shop.with_name("renamed"))
    (moved / "inner").mkdir()
    (moved / "a.png").rename(moved / "inner" / "z.png")
    (moved / "b.png").rename(moved / "a.png")
    again = open_labels(moved)
    assert (_shown(again), again.words) == ({"inner/z.png": [CAP]}, (("red",), ()))


def test_a_table_and_its_folder_show_the_same_work(shop, open_labels):
    _set(open_labels(_table(shop, BELT)), "a.png", CAP)
    assert _shown(open_labels(shop)) == {"a.png": [CAP]}


@pytest.mark.parametrize(
    ("decided", "edits", "expected"),
    [
        (CAP, [HAT], HAT),  # Kept in Review, then edited.
        (CAP, [("", "")], None),
        (BELT, [CAP], BELT),  # Saved again, unchanged.
        (BELT, [HAT], HAT),
        (BELT, [HAT, CAP], CAP),  # Edited, and then edited back.
        (BELT, [BELT, CAP], CAP),  # Replaced by the download, then edited back.
    ],
)
def test_a_later_edit_of_the_table_wins(shop, open_labels, decided, edits, expected):
    _set(open_labels(_table(shop, CAP)), "a.png", decided, reviewed=True)
    for pair in edits:
        labels = open_labels(_table(shop, pair))
    assert labels.confirmed.get(shop / "a.png", [None])[0] == expected
    assert bool(labels.overruled()) == (expected != decided)
    assert labels.is_reviewed(shop / "a.png") == (expected == decided)
    _set(labels, "a.png", ("new", "word"))
    assert _shown(open_labels(shop)) == {"a.png": [("new", "word")]}


@pytest.mark.parametrize("stale", [("", ""), ("", "hat"), BELT])
def test_a_blank_table_or_an_old_download_hides_nothing(shop, open_labels, stale):
    labels = open_labels(shop)
    _set(labels, "a.png", BELT)
    _set(labels, "a.png", HAT)
    assert _shown(open_labels(_table(shop, stale))) == {"a.png": [HAT]}


@pytest.mark.parametrize("order", [1, -1])
def test_accepting_a_proposal_never_adds_to_a_correction(shop, open_labels, order):
    photo = shop / "a.png"
    edits = [Edit("set", photo, CAP, ("old", "")), Edit("accept", photo, CAP)][::order]
    apps = [open_labels(shop), open_labels(shop)]
    for labels, edit in zip(apps, edits, strict=True):
        labels.apply([edit])
    assert _shown(open_labels(shop)) == {"a.png": [("old", "cap")]}


def test_a_repeated_click_is_one_step_and_undo_spares_another_apps_work(shop, open_labels):
    mine, other = open_labels(shop), open_labels(shop)
    _set(mine, "c.png", HAT)
    for _ in range(2):
        mine.apply([Edit("accept", shop / name, CAP) for name in ("a.png", "b.png")])
    _set(other, "b.png", BELT)
    step = mine.history[-1].name
    mine.undo(step)
    with pytest.raises(UserError, match="nothing was undone"):
        mine.undo(step)
    assert _shown(mine) == _shown(open_labels(shop)) == {"b.png": [BELT], "c.png": [HAT]}


def test_writers_at_the_same_time_keep_each_others_labels(folder, open_labels):
    def work(start):
        labels = open_labels(folder)
        for photo in labels.photos[start:32:4]:
            labels.apply([Edit("set", photo, typed=(f"writer {start}", "cap"))])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    labels = open_labels(folder)
    expected = {p: ((f"writer {at % 4}", "cap"),) for at, p in enumerate(labels.photos[:32])}
    assert labels.confirmed == expected


def test_one_exact_copy_can_be_left_out_and_the_other_deleted(shop, open_labels):
    shutil.copy(shop / "a.png", shop / "copy.png")
    labels = open_labels(shop)
    _set(labels, "a.png", CAP)
    assert _shown(labels) == {"a.png": [CAP], "copy.png": [CAP]}
    labels.apply([Edit("remove", shop / "copy.png", CAP)])
    labels.apply([Edit("accept", shop / "copy.png", HAT)])
    assert _shown(open_labels(shop)) == {"a.png": [CAP]}
    (shop / "a.png").unlink()
    assert _shown(open_labels(shop)) == {"copy.png": [CAP]}


@pytest.mark.parametrize(("renamed", "labelled"), [("copy.png", "a.png"), ("a.png", "z.png")])
def test_renaming_a_copy_does_not_double_its_label(shop, open_labels, renamed, labelled):
    shutil.copy(shop / "a.png", shop / "copy.png")
    labels = open_labels(shop)
    _set(labels, "a.png", CAP)
    labels.apply([Edit("remove", shop / "copy.png", CAP)])
    (shop / renamed).rename(shop / "z.png")
    assert _shown(open_labels(shop)) == {labelled: [CAP]}


def test_a_full_disk_changes_nothing(shop, open_labels, monkeypatch):
    labels, connect = open_labels(shop), sqlite3.connect
    _set(labels, "a.png", CAP)

    def cannot_grow(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    monkeypatch.setattr(sqlite3, "connect", cannot_grow)
    with pytest.raises(UserError, match="disk is full"):
        labels.apply([Edit("set", photo, typed=("long" * 5_000, "cap")) for photo in labels.photos])
    assert _shown(labels) == _shown(open_labels(shop)) == {"a.png": [CAP]}
    assert len(labels.history) == 1


def test_a_newer_or_a_damaged_store_is_refused_and_kept(shop, open_labels, tmp_path):
    file = tmp_path / "labels.sqlite"
    with closing(sqlite3.connect(file)) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(UserError, match="newer czsl"):
        open_labels(shop)
    file.write_text("not a database" * 100)
    with pytest.raises(UserError, match="damaged"):
        open_labels(shop)
    assert file.read_text() == "not a database" * 100


def test_folder_names_are_labels_only_when_asked(shop, open_labels):
    for name, photo in (("camera roll", "a.png"), ("red net", "b.png")):
        (shop / name).mkdir()
        (shop / photo).rename(shop / name / photo)
    plain = open_labels(shop)
    assert (len(plain.photos), plain.confirmed, plain.contents.notes) == (4, {}, [])
    assert len(open_labels(shop, folder_labels=True).confirmed) == 2


def test_photos_in_formats_that_are_not_read_are_counted(czsl, shop, open_labels):
    for name in ("e.CR2", "f.jxl"):
        (shop / name).write_bytes(b"not decoded")
    (note,) = open_labels(shop).contents.notes
    assert note.startswith("Skipped 2 photos")
    assert (
        note in czsl("search", shop, "cap", "--model", "zero-shot", "--backbone", "tiny-siglip").err
    )
