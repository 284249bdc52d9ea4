import pytest

from czsl_core.cli import main
from czsl_core.data import sample
from czsl_core.data.inspection import inspect_dataset
from czsl_core.data.loading import load_dataset
from czsl_core.errors import UserError


def test_the_sample_is_a_sound_compositional_dataset(tmp_path, capsys):
    assert main(["sample", str(tmp_path / "new/sample")]) == 0
    found = inspect_dataset(load_dataset(capsys.readouterr().out.strip()))
    assert (found.images, found.pairs, len(found.vocabulary.seen)) == (150, 25, 19)
    assert found.problems == found.unmeasurable == ()


def test_the_sample_can_be_made_again_but_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "PHOTOS_PER_PAIR", 1)
    manifest = sample.make_sample(tmp_path)
    assert sample.make_sample(tmp_path) == manifest
    manifest.write_text("my own labels")
    for target in (tmp_path, manifest):
        with pytest.raises(UserError, match="new or empty folder"):
            sample.make_sample(target)
    assert manifest.read_text() == "my own labels"
