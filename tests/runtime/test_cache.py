"""The activation cache and the remembered text embeddings."""

import errno
import logging
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import diskcache
import pytest
import torch
from torch.testing import assert_close

import czsl_core
from czsl_core.backbones import load_backbone
from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.base import POOLED, Backbone
from czsl_core.models.record import read_record
from czsl_core.runtime import caches
from czsl_core.runtime.device import pick_dtype
from czsl_core.training.trainer import train


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that goes through the frozen blocks."""
    sizes, lower = [], Backbone.lower

    def counting(backbone, pixels, wanted):
        sizes.append(len(pixels))
        return lower(backbone, pixels, wanted)

    monkeypatch.setattr(Backbone, "lower", counting)
    return sizes


@pytest.fixture
def photos(tiny_dataset, tmp_path):
    return [shutil.copy(sample.path, tmp_path) for sample in tiny_dataset.samples[::20]]


def read(paths, wanted=(2, POOLED), backbone="tiny-siglip", mirrored=False, **options):
    activations = Activations(load_backbone(backbone), paths, wanted, **options)
    views = [View(index, mirrored) for index in range(len(paths))]
    activations.fill(views)
    return next(activations.batches([views]))


def test_a_photo_is_encoded_once_wherever_it_moves(photos, encoded, caplog):
    with caplog.at_level(logging.INFO):
        first = read(photos)
    assert "GB of disk" in caplog.text
    assert_close(
        read([shutil.move(path, f"{path}.moved") for path in photos]), first, atol=0, rtol=0
    )
    assert sum(encoded) == len(photos)


def test_cached_outputs_are_the_towers_own_to_float16(photos):
    assert_close(read(photos), read(photos, cached=False), atol=1e-4, rtol=1e-3)


def test_a_changed_photo_is_never_served_stale(photos, encoded):
    before = read(photos)[POOLED]
    shutil.copy2(photos[1], photos[0])
    after = read(photos)[POOLED]
    assert torch.equal(after[0], before[1]) and not torch.equal(after[0], before[0])


@pytest.mark.parametrize(
    "change",
    [{"backbone": "tiny-clip"}, {"wanted": [3]}, {"mirrored": True}, {"dtype": torch.bfloat16}],
    ids=str,
)
def test_the_key_holds_all_that_decides_an_entry(photos, encoded, change):
    read(photos)
    read(photos, **change)
    assert sum(encoded) == 2 * len(photos)


def test_the_key_holds_the_preprocessing(photos, encoded, monkeypatch):
    read(photos)
    monkeypatch.setattr(load_backbone("tiny-siglip"), "preprocessing", "another")
    read(photos)
    assert sum(encoded) == 2 * len(photos)


def overwrite(path, start, content):
    with path.open("r+b") as stream:
        stream.seek(start)
        stream.write(content)


def close_caches():
    """As the end of a process does, which moves SQLite's log into cache.db."""
    while caches._opened:
        caches._opened.popitem()[1].close()


@pytest.mark.parametrize("size", [100, 100_000], ids=["in the database", "in a file"])
@pytest.mark.parametrize("damage", [b"?", None], ids=["changed", "shortened"])
def test_a_damaged_entry_is_a_miss(tmp_path, caplog, size, damage):
    caches.put("text", {"word": b"x" * size, "other": b"y"})
    close_caches()
    folder = tmp_path / "cache" / "text"
    if file := next(folder.rglob("*.val"), None):
        file.write_bytes(file.read_bytes()[:-1] + (damage or b""))
    else:
        with closing(sqlite3.connect(folder / "cache.db")) as database, database:
            (entry,) = database.execute("SELECT value FROM Cache").fetchone()
            changed = entry[:-1] + (damage or b"")
            database.execute("UPDATE Cache SET value = ? WHERE value = ?", (changed, entry))
    assert list(caches.get_many("text", ["word", "word", "other"])) == [None, None, b"y"]
    assert caplog.text.count("computed again") == 1


@pytest.mark.parametrize("start", [0, 4_096, 8_192])
def test_a_damaged_database_is_made_again(photos, tmp_path, caplog, encoded, czsl, start):
    expected = read(photos)
    close_caches()
    overwrite(tmp_path / "cache" / "activations" / "cache.db", start, bytes(16_384))
    for _ in range(2):
        assert_close(read(photos), expected, atol=0, rtol=0)
    assert sum(encoded) == 2 * len(photos)
    assert caplog.text.count("computed again") == 1
    close_caches()
    overwrite(tmp_path / "cache" / "activations" / "cache.db", start, bytes(16_384))
    assert czsl("cache", "clear").status == 0


@pytest.mark.parametrize("precision", ["auto", "fp32", "bf16"])
def test_scoring_finds_what_training_cached(photos, encoded, monkeypatch, precision):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    backbone = load_backbone("tiny-siglip")
    read(photos, dtype=pick_dtype(precision, backbone.device))
    scoring = Activations.for_scoring(backbone, photos, [POOLED], precision=precision)
    next(scoring.batches([[View(0), View(1)]]))
    assert sum(encoded) == len(photos)
    uncached = Activations.for_scoring(backbone, photos, [2], precision=precision, cached=False)
    assert uncached.dtype == torch.float32


@pytest.mark.parametrize("lack", ["disk", "limit"])
def test_with_too_little_room_it_says_so_and_computes(photos, monkeypatch, caplog, lack):
    if lack == "disk":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    else:
        monkeypatch.setenv("CZSL_ACTIVATION_CACHE_GB", "0.000001")
    assert read(photos)[POOLED].shape == (len(photos), 48)
    assert "computed each time instead" in caplog.text
    assert caches.usage("activations")[0] == 0


def test_a_disk_that_fills_meanwhile_costs_only_time(photos, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(diskcache.Cache, "set", full)
    assert_close(read(photos), read(photos, cached=False), atol=1e-4, rtol=1e-3)


def test_a_cache_that_cannot_be_opened_costs_only_time(photos, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert_close(read(photos), read(photos, cached=False), atol=1e-4, rtol=1e-3)
    assert caplog.text.count("cannot be used") == 1


@pytest.mark.parametrize("name", caches.STORES)
def test_the_size_limit_drops_the_oldest_entries(monkeypatch, name):
    monkeypatch.setenv("CZSL_ACTIVATION_CACHE_GB", "0.002")
    monkeypatch.setenv("CZSL_TEXT_CACHE_GB", "0.002")
    monkeypatch.setenv("CZSL_INDEX_CACHE_GB", "0.002")
    monkeypatch.setenv("CZSL_WEIGHT_CACHE_GB", "0.002")
    for number in range(60):
        caches.put(name, {str(number): bytes(100_000)})
    assert caches.usage(name)[1] <= 2.1e6
    assert caches.has(name, "59") and not caches.has(name, "0")


def test_another_method_or_seed_reuses_the_cache_and_gets_the_same_model(
    tmp_path, encoded, tiny_dataset, tiny_settings
):
    cold = train(tiny_dataset, tiny_settings("cams", epochs=2), tmp_path / "cold")
    train(tiny_dataset, tiny_settings("cds", epochs=2, seed=1), tmp_path / "other")
    train(tiny_dataset, tiny_settings("cams", epochs=2), tmp_path / "warm")
    assert sum(encoded) == 60 + 18
    assert read_record(tmp_path / "warm") == cold


def test_pair_embeddings_are_remembered_but_never_for_other_weights(trained):
    one, other = (
        czsl_core.load(trained(method, words="soft")).model.method.prompts
        for method in ("csp", "cds")
    )
    pair = ("red", "net")
    one.saved_text.clear()
    other.saved_text.clear()
    caches.clear("text")
    fresh = one.table("pair", [pair])
    assert one.is_embedded("pair", pair) and not other.is_embedded("pair", pair)
    assert torch.equal(one.table("pair", [pair]), fresh)
    assert not torch.allclose(other.table("pair", [pair]), fresh, atol=1e-2)


def test_the_command_lists_and_clears(czsl, photos, tmp_path):
    read(photos)
    caches.put("text", {"word": b"12"})
    (tmp_path / "cache" / "datasets" / f"{'0' * 32}-12").mkdir(parents=True)

    def entries(*arguments):
        return [line.split()[1] for line in czsl("cache", *arguments).out.splitlines()[2:]]

    assert entries() == ["10", "1", "0", "0", "1"]
    assert entries("clear", "--only", "activations") == ["0", "1", "0", "0", "1"]
    assert entries("clear") == ["0"] * 5


def test_clearing_and_mending_delete_only_what_the_cache_wrote(czsl, tmp_path):
    caches.put("text", {"word": b"x" * 100_000})
    close_caches()
    names = "text/novel.txt", "text/ab/cd/notes.val", "index/2024/a.html", "datasets/shoes-1/a.jpg"
    own = {tmp_path / "cache" / name for name in names}
    for file in own:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")

    overwrite(tmp_path / "cache" / "text" / "cache.db", 0, bytes(16_384))
    assert caches.get("text", "word") is None
    assert {path for path in (tmp_path / "cache").rglob("*") if path.is_file()} == own
    czsl("cache", "clear")
    assert all(file.read_text() == "mine" for file in own)


@pytest.mark.parametrize("error", [sqlite3.OperationalError("locking protocol"), KeyError("odd")])
def test_an_error_that_is_not_damage_deletes_nothing(monkeypatch, error):
    def fail(*_):
        raise error

    caches.put("text", {"word": b"12"})
    with monkeypatch.context() as patch:
        patch.setattr(diskcache.Cache, "get", fail)
        assert caches.get("text", "word") is None
    assert caches.get("text", "word") == b"12"


def test_private_work_reads_the_shared_cache_and_adds_nothing_to_it(photos, encoded, tmp_path):
    caches.put("text", {"owner": b"1"})
    with caches.only_private_writes():
        caches.put("text", {"stray": b"2"})
        with caches.private(tmp_path / "visitor"):
            assert caches.get("text", "owner") == b"1"
            read(photos)
            read(photos)
    assert sum(encoded) == len(photos)
    assert (caches.usage("text")[0], caches.usage("activations")[0]) == (1, 0)


@pytest.mark.parametrize("limit", ["lots", "inf", "-1"])
def test_a_limit_that_is_no_size_is_refused(czsl, monkeypatch, limit):
    monkeypatch.setenv("CZSL_TEXT_CACHE_GB", limit)
    assert f"CZSL_TEXT_CACHE_GB is '{limit}'" in czsl("cache").err
