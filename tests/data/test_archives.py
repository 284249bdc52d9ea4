import os
import shutil
import zipfile

import pytest

from czsl_core.data.loading import load_dataset
from czsl_core.data.readers import archives
from czsl_core.data.readers.archives import unpack_zip
from czsl_core.errors import UserError


@pytest.fixture
def zipped(tmp_path):
    def write(files, name="photos.zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)
        return tmp_path / name

    return write


def test_a_zip_gives_the_same_dataset_and_split_as_its_folder(tmp_path, grid):
    archive = shutil.make_archive(str(tmp_path / "photos"), "zip", tmp_path, "grid")
    from_zip, from_folder = load_dataset(archive), load_dataset(grid)
    assert from_zip.name == "photos.zip"
    assert [(s.origin.removeprefix("grid/"), s.split) for s in from_zip.samples] == [
        (s.origin, s.split) for s in from_folder.samples
    ]
    assert load_dataset(archive) == from_zip


def test_a_macos_zip_with_clutter_and_unflagged_accents(zipped):
    archive = zipped(
        {
            "set/labels.csv": "image,attribute,object\ncafé.png,hot,coffee",
            "set/cafXXX.png": "photo",
            "set/.DS_Store": "",
            "__MACOSX/set/._labels.csv": "",
        }
    )
    archive.write_bytes(archive.read_bytes().replace(b"XXX", "e\u0301".encode()))
    assert load_dataset(archive).samples[0].path.read_text() == "photo"


def test_a_windows_zip_with_backslashes_and_its_own_code_page(zipped):
    archive = zipped({"set\\": "", "set\\hot cafX\\a.png": "1", "set\\red hat\\a.png": "2"})
    archive.write_bytes(archive.read_bytes().replace(b"cafX", "café".encode("cp437")))
    assert load_dataset(archive).pairs("train") == {("hot", "café"), ("red", "hat")}


def test_an_upload_unpacks_inside_its_own_folder(tmp_path, zipped):
    dataset = load_dataset(zipped({"red hat/a.png": "1"}), confine_to=tmp_path / "upload")
    assert dataset.samples[0].path.is_relative_to(tmp_path / "upload")


@pytest.mark.parametrize("name", ["../../../x.png", "a\\..\\..\\x.png", "{tmp}/x.png", "C:\\x.png"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, zipped, name):
    archive = zipped({"red hat/a.png": "1", name.format(tmp=tmp_path): "2"})
    with pytest.raises(UserError, match="points outside"):
        unpack_zip(archive, tmp_path / "upload")
    assert list(tmp_path.iterdir()) == [archive]


@pytest.mark.parametrize("limit", [{"max_files": 1}, {"max_bytes": 5}])
def test_a_zip_past_a_limit_is_refused_before_unpacking(tmp_path, zipped, limit):
    with pytest.raises(UserError, match="the limit of"):
        unpack_zip(zipped({"a.png": "123", "b.png": "456"}), tmp_path / "upload", **limit)
    assert not (tmp_path / "upload").exists()


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-30], lambda data: data.replace(b"second", b"broken")]
)
def test_a_damaged_zip_leaves_nothing_behind(tmp_path, zipped, damage):
    archive = zipped({"a.png": "first", "b.png": "second"})
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(UserError, match=r"photos\.zip is damaged"):
        unpack_zip(archive, tmp_path / "upload")
    assert not list(tmp_path.glob("upload/*"))


def test_a_zip_with_a_password_says_so(zipped):
    archive = zipped({"a.png": "1"})
    data = bytearray(archive.read_bytes())
    data[data.index(b"PK\x01\x02") + 8] |= 1
    archive.write_bytes(data)
    with pytest.raises(UserError, match="has a password"):
        load_dataset(archive)


def test_the_cache_drops_the_zip_used_longest_ago(tmp_path, zipped, monkeypatch):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(archives, "MAX_CACHED_BYTES", 25)
    folders = []
    for age in range(3):
        folders.append(unpack_zip(zipped({"a.png": str(age) * 10})))
        os.utime(folders[-1], (age, age))
    assert [folder.exists() for folder in folders] == [False, True, True]


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, zipped, monkeypatch):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))
    archive = zipped({"a.png": "first"})
    (unpack_zip(archive) / "a.png").write_text("fir?t")
    assert (unpack_zip(archive) / "a.png").read_text() == "first"
    monkeypatch.setenv("CZSL_CACHE", str(archive))
    assert (unpack_zip(archive) / "a.png").read_text() == "first"
