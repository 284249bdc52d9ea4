"""File names that hold control characters, or bytes that are not UTF-8."""

import json

import pytest

import czsl_core

TINY = ("--model", "zero-shot", "--backbone", "tiny-siglip")


@pytest.fixture
def photos(tmp_path, photo):
    photo("a.png").rename(photo("in/red cap/b.png").with_name("Espa\udcf1a.png"))
    photo("in/old cup/\x1b[2J.png")
    return tmp_path / "in"


@pytest.mark.parametrize("command", ["search", "predict", "inspect"])
def test_the_terminal_only_shows_them(czsl, photos, command):
    options = {
        "search": (photos, "red cap", *TINY),
        "predict": (photos, "--attributes", "red", "--objects", "cap,cup", *TINY),
        "inspect": ("--data", photos),
    }
    done = czsl(command, *options[command])
    assert r"Espa\xf1a.png" in done.out and r"\x1b[2J.png" in done.out
    assert "\x1b" not in done.out + done.err


def test_frames_list_them(czsl, photos):
    found = czsl("search", photos, "red cap", "--json", *TINY).out.splitlines()
    model = czsl_core.load("zero-shot", backbone="tiny-siglip")
    scores = model.scores(photos, attributes="red", objects="cap,cup")
    assert sorted(json.loads(line)["image"] for line in found) == list(scores.index)
    assert len(scores) == 3 and r"Espa\xf1a.png" in scores.to_csv()
