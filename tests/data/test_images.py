import io
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from czsl_core.data import images
from czsl_core.data.examples import example_photos
from czsl_core.data.images import PhotoError, content_hash, find_photos, load_photo
from czsl_core.errors import UserError


def quadrants(size=(96, 64)):
    image = Image.new("RGB", (2, 2))
    image.putdata([(200, 30, 30), (30, 160, 60), (40, 60, 200), (255, 255, 255)])
    return image.resize(size, Image.Resampling.NEAREST)


def encoded(image, format, **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def assert_looks_like(loaded, expected, tolerance=5):
    assert (loaded.mode, loaded.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(loaded, float) - np.asarray(expected, float)).mean() <= tolerance


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *((format, "RGB") for format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")),
        ("JPEG", "CMYK"),
        ("TIFF", "CMYK"),
        ("PNG", "P"),
    ],
)
def test_every_form_gives_the_same_picture_whatever_its_name(tmp_path, format, mode):
    data = encoded(quadrants().convert(mode, palette=Image.Palette.ADAPTIVE), format)
    path = tmp_path / "été 100% [1], #2.jpg"
    path.write_bytes(data)
    for source in (path, str(path), data, Image.open(io.BytesIO(data))):
        assert_looks_like(load_photo(source), quadrants())


def test_heic_is_turned_upright_once():
    path = Path(__file__).with_name("quadrants-sideways.heic")
    assert_looks_like(load_photo(path), quadrants())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    tagged = Image.open(io.BytesIO(encoded(quadrants(), "PNG", exif=exif)))
    loaded = load_photo(encoded(quadrants(), format, exif=exif))
    assert_looks_like(loaded, ImageOps.exif_transpose(tagged))
    assert load_photo(loaded).tobytes() == loaded.tobytes()


@pytest.mark.parametrize(
    ("format", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("WEBP", "RGBA"), ("GIF", "RGBA")]
)
def test_transparency_lies_on_white(format, mode):
    image = Image.new("RGBA", (32, 32), (0, 0, 0, 0))
    image.paste((0, 0, 0, 255), (0, 0, 16, 32))
    loaded = load_photo(encoded(image.convert(mode), format, lossless=True))
    assert (loaded.getpixel((0, 0)), loaded.getpixel((31, 0))) == ((0, 0, 0), (255, 255, 255))


@pytest.mark.parametrize(
    ("format", "dtype", "scale"),
    [
        ("PNG", "uint8", 1),
        ("PNG", "uint16", 257),
        ("TIFF", ">u2", 257),
        ("TIFF", "int32", 257),
        ("TIFF", "float32", 1 / 255),
    ],
)
def test_greyscale_of_any_depth_keeps_its_levels(format, dtype, scale):
    grey = Image.linear_gradient("L")
    deep = Image.fromarray((np.asarray(grey, float) * scale).astype(dtype))
    assert_looks_like(load_photo(encoded(deep, format)), grey.convert("RGB"), tolerance=0)


def test_a_pil_image_is_not_changed_or_shared():
    original = quadrants()
    original.info["note"] = "kept"
    load_photo(original).paste("black", (0, 0, 96, 64))
    assert (original.tobytes(), original.info) == (quadrants().tobytes(), {"note": "kept"})


def test_reduced_decoding_keeps_both_sides_large_enough():
    data = encoded(quadrants((2000, 1000)), "JPEG")
    assert load_photo(data, min_side=224).size == (500, 250)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"<html>404</html>", "is not a JPEG"),
        (encoded(quadrants((400, 400)), "JPEG")[:-300], "cut short"),
        (encoded(Image.effect_noise((64, 64), 50), "PNG")[:-300], "cut short"),
    ],
    ids=["missing", "empty", "text", "cut-jpeg", "cut-png"],
)
def test_a_bad_photo_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "bad.jpg"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(PhotoError, match=rf"bad\.jpg: .*{cause}") as caught:
        load_photo(path, min_side=1)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = bytearray(encoded(quadrants(), "PNG"))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(PhotoError, match="250 megapixels"):
        load_photo(bytes(png))


def test_finding_photos_is_sorted_and_skips_clutter_and_loops(tmp_path, photo, table):
    wanted = [photo("a/deep/x.HEIC"), photo("a/y.jpg"), photo("b.png")]
    for clutter in ("a/._y.jpg", ".cache/z.png", "__MACOSX/a/y.jpg"):
        photo(clutter)
    table("", "a/Thumbs.db")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list(find_photos(tmp_path)) == wanted


def test_the_hash_follows_the_content(tmp_path, photo):
    before = content_hash(photo("a.png"))
    moved = (tmp_path / "a.png").rename(tmp_path / "moved.png")
    assert content_hash(moved) == before != content_hash(photo("b.png"))


def test_the_examples_load_and_are_credited():
    photos = example_photos()
    credits = photos[0].with_name("CREDITS.md").read_text()
    assert photos[0].name == "sliced-orange.png"
    for path in photos:
        assert min(load_photo(path).size) >= 224
        assert f"`{path.name}`" in credits


@pytest.mark.parametrize(
    "pixel",
    [np.uint8([255, 51, 0]), [1.0, 0.2, 0.0], [255, 51, 0], np.uint16([65_535, 13_107, 0])],
    ids=str,
)
def test_an_array_is_a_photo(pixel):
    photo = load_photo(np.tile(pixel, (4, 6, 1)))
    assert (photo.size, photo.getpixel((0, 0))) == ((6, 4), (255, 51, 0))


def test_an_open_file_is_a_photo_and_stays_open(photo):
    with photo("a.png").open("rb") as stream:
        assert load_photo(stream) == load_photo(stream) == load_photo(stream.name)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((3, 8, 8)), r"shape is \(3, 8, 8\)"),
        (np.full((8, 8, 3), -1.0), "not from 0 to 1"),
        (np.full((8, 8, 3), np.nan), "not from 0 to 1"),
        (io.StringIO(), "open as text"),
        (7, "not a path"),
    ],
)
def test_what_is_no_photo_is_told_why(source, cause):
    with pytest.raises(PhotoError, match=cause):
        load_photo(source)


def png_chunk(kind, data, checksum=None):
    checksum = zlib.crc32(kind + data) if checksum is None else checksum
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)


@pytest.mark.parametrize(
    ("format", "offset", "metadata"),
    [
        ("PNG", 33, png_chunk(b"eXIf", b"not a TIFF header")),
        ("PNG", 33, png_chunk(b"tEXt", b"a\0b", checksum=0)),
        ("PNG", 33, png_chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2 * 10**6)))),
        ("PNG", -12, png_chunk(b"pHYs", b"?")),
        ("PNG", 33, png_chunk(b"iCCP", b"a\0\0" + zlib.compress(b"not a profile"))),
        ("JPEG", 20, b"\xff\xe1\x00\x10Exif\0\0not TIFF"),
        ("JPEG", 2, b"\xff\xe2\x00\x0eICC_PROFILE\0"),
    ],
    ids=["exif", "checksum", "bulky", "late", "profile", "jpeg exif", "jpeg profile"],
)
def test_faulty_metadata_does_not_spoil_a_photo(format, offset, metadata):
    whole = encoded(quadrants(), format, dpi=(72, 72))
    assert load_photo(whole[:offset] + metadata + whole[offset:]) == load_photo(whole)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(options):
    noise = np.random.default_rng(0).integers(256, size=(16, 24), dtype=np.uint8)
    whole = encoded(Image.fromarray(noise), "JPEG", **options)
    assert load_photo(whole[:-2]) == load_photo(whole)
    for end in range(len(whole) - 250, len(whole) - 3):
        with pytest.raises(PhotoError):
            load_photo(whole[:end], min_side=1)


@pytest.mark.parametrize(("format", "mode"), [("PNG", "RGBA"), ("PNG", "P"), ("JPEG", "RGB")])
def test_colours_are_converted_from_the_photos_profile(format, mode):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The same profile with its red and blue primaries exchanged.
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    stored = Image.merge("RGB", quadrants().split()[::-1])
    stored = stored.convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_looks_like(load_photo(encoded(stored, format, icc_profile=swapped)), quadrants())
    assert load_photo(encoded(stored, format, icc_profile=srgb)) == load_photo(
        encoded(stored, format)
    )


def test_a_large_photo_is_shrunk_only_where_a_size_is_asked_for(monkeypatch):
    monkeypatch.setattr(images, "_LARGE_PIXELS", 1_000)
    monkeypatch.setattr(images, "_SHRUNK_PIXELS", 96)
    data = encoded(quadrants(), "PNG")
    assert [load_photo(data, side).size for side in (None, 1, 32)] == [(96, 64), (12, 8), (48, 32)]


def test_a_box_is_cut_from_the_upright_full_size_picture():
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = quadrants((960, 640))
    data = encoded(upright.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)
    green = Image.new("RGB", (480, 320), (30, 160, 60))
    for source in (data, upright, np.asarray(upright)):
        assert_looks_like(load_photo(source, min_side=32, box=(480, 0, 960, 320)), green)
        assert_looks_like(load_photo(source, box=(479.6, -50, 2000, 320.2)), green)


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((10, 10, 10, 20), "10,10,10,20 is empty"),
        ((30, 10, 20, 20), "is empty"),
        ((96, 0, 200, 20), "96,0,200,20 lies outside its 96 x 64 pixels"),
        ((0, 0, 5), "four numbers"),
        ((0, 0, 5, float("nan")), "four numbers"),
    ],
)
def test_a_box_with_no_pixel_of_the_photo_is_refused(box, message):
    with pytest.raises(UserError, match=message):
        load_photo(encoded(quadrants(), "PNG"), box=box)


def heic_with_thumbnail():
    return encoded(quadrants((512, 384)), "HEIF", thumbnails=[256], quality=50)


def test_a_damaged_heic_is_refused_although_its_thumbnail_is_whole():
    content = heic_with_thumbnail()
    photo_start = content.index(b"mdat") + 4
    damaged = content[:photo_start] + b"\xff" * 16 + content[photo_start + 16 :]
    container = pillow_heif.open_heif(io.BytesIO(damaged))
    assert container.size == (512, 384)
    with pytest.raises(PhotoError, match="damaged"):
        load_photo(damaged, min_side=1)


def test_a_heic_is_reduced_by_a_whole_factor_and_never_replaced_by_its_thumbnail():
    content = heic_with_thumbnail()
    assert_looks_like(load_photo(content, min_side=120), quadrants((171, 128)))
    assert load_photo(content, min_side=193).size == load_photo(content).size == (512, 384)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_the_size_in_the_header_is_that_of_the_loaded_photo(tmp_path, format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    (path := tmp_path / "photo").write_bytes(encoded(quadrants(), format, exif=exif.tobytes()))
    assert images.photo_geometry(path)[0] == load_photo(path).size
