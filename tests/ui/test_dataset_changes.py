"""What a later upload keeps of the one before it."""

import secrets
import zipfile

import pytest

from czsl_core.data.loading import Columns
from czsl_core.errors import UserError
from czsl_core.ui.options import Options
from czsl_core.ui.state import datasets
from czsl_core.ui.state.uploads import HeldUploads, Upload
from czsl_core.ui.state.workspace import Workspace

LIMITS = Options().limits()
PHOTOS = ("red-net-0.png", "blue-fence-0.png")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "runs", tmp_path / "kept", HeldUploads(8))


@pytest.fixture
def send(workspace, tmp_path):
    def upload(files):
        (folder := tmp_path / secrets.token_hex(4)).mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        datasets.use_upload(workspace, LIMITS, [Upload(folder / name, name) for name in files])

    return upload


@pytest.fixture
def photos(tiny_data):
    return {name: tiny_data.with_name(name).read_bytes() for name in PHOTOS}


def table(first, headings="image,shade,kind", folder=""):
    return f"{headings}\n{folder}{PHOTOS[0]},{first},net\n{folder}{PHOTOS[1]},blue,fence\n".encode()


def attributes(workspace):
    return set(workspace.data.dataset.vocabulary.attributes)


def test_a_corrected_table_keeps_its_photos_and_columns(workspace, send, photos):
    with pytest.raises(UserError, match="together with its photos"):
        send({"shop.csv": table("rde")})
    with pytest.raises(UserError, match="column"):
        send({"shop.csv": table("rde"), **photos})
    datasets.read_again(workspace, LIMITS, Columns(attribute="shade", object="kind"))
    send({"shop (1).csv": table("red")})
    assert attributes(workspace) == {"red", "blue"}
    send({"shop.csv": table("pink"), **photos})
    assert attributes(workspace) == {"pink", "blue"}
    send({"shop.csv": table("rose", "image,attribute,object")})
    assert attributes(workspace) == {"rose", "blue"}


def test_a_corrected_table_takes_its_place_inside_a_zip(workspace, send, photos, tmp_path):
    headings = "image,attribute,object"
    with zipfile.ZipFile(archive := tmp_path / "shop.zip", "w") as zipped:
        zipped.writestr("shop/labels.csv", table("rde", headings, "images/"))
        for name, content in photos.items():
            zipped.writestr(f"shop/images/{name}", content)
    send({"shop.zip": archive.read_bytes()})
    for word in ("red", "pink"):
        send({"labels.csv": table(word, headings, "images/")})
        assert attributes(workspace) == {word, "blue"}


def test_the_next_products_photos_never_have_the_previous_products_words(workspace, send, photos):
    first, second = ({name: content} for name, content in photos.items())
    with pytest.raises(datasets.NoLabelsYet):
        send(first)
    datasets.label_loose_photos(workspace, LIMITS, "red", "net")
    shown = workspace.version
    with pytest.raises(datasets.NoLabelsYet):
        send(second)
    assert (workspace.data, workspace.offered.typed_pair) == (None, ("", ""))
    with pytest.raises(UserError, match="The dataset has changed"):
        datasets.require_version(workspace, shown)
