"""The general preset's models, which must outlive the lists that the package ships."""

import json
import shutil
from pathlib import Path

import pytest

import czsl_core
from czsl_core.data import broad_words
from czsl_core.methods.prompts import terms
from czsl_core.models.checkpoint import read_tensors, save_checkpoint
from czsl_core.models.lookup import find_checkpoint
from czsl_core.models.model import ATTRIBUTE_PRIOR, OBJECT_PRIOR
from czsl_core.models.record import read_record
from czsl_core.runtime.paths import assets_dir
from czsl_core.scoring import prior

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"
PHOTO = FIXTURES / "photos" / "1-2.png"
ASKED = {}, {"vocabulary": "broad"}, {"objects": "vase, cup"}, {"filter": "plausibility", "low": -5}


def forget_the_lists():
    broad_words.broad_words.cache_clear()
    broad_words.broad_vocabulary.cache_clear()
    prior._object_log_prior.cache_clear()
    prior._broad_log_prior.cache_clear()
    terms._read_terms.cache_clear()


@pytest.fixture
def change_the_lists(tmp_path, monkeypatch):
    """Two more words, other counts, and no terms."""

    def change():
        folder = tmp_path / "assets" / "vocabularies"
        folder.mkdir(parents=True)
        words = json.loads((assets_dir() / "vocabularies" / "broad.json").read_text())
        words["attributes"]["colour"].append("amber")
        words["objects"]["container"].append("amphora")
        (folder / "broad.json").write_text(json.dumps(words))
        (folder / "broad.counts.csv").write_text("attribute,object,photos\nred,cup,9000\n")
        for module in (broad_words, terms):
            monkeypatch.setattr(module, "assets_dir", lambda: folder.parent)
        forget_the_lists()
        assert ("amber", "amphora") in broad_words.broad_vocabulary()

    yield change
    monkeypatch.undo()
    forget_the_lists()


def answers(folder):
    model = czsl_core.load(folder)
    return [model.predict(PHOTO, **asked) for asked in ASKED]


@pytest.fixture(scope="module")
def general(tmp_path_factory):
    tiny = {"backbone": "tiny-siglip", "width": 8, "heads": 2, "space_heads": 2, "blocks": 1}
    data, folder = FIXTURES / "split.csv", tmp_path_factory.mktemp("general")
    czsl_core.train(data, folder, preset="general", word_lr=0.1, batch_size=4, **tiny)
    return folder


def test_it_learns_its_photos_among_the_broad_words(general):
    model = czsl_core.load(general)
    record, answer = model.model.record, model.predict(PHOTO)
    assert (record.method, record.task, record.filters) == ("cams", "general", {})
    assert answer.candidates == len(broad_words.broad_vocabulary())
    assert "prior" in answer.pairs[0].terms
    assert record.calibration.temperature != 1 and record.calibration.bias == 0
    typed = {"attributes": "blue, green, red", "objects": "bowl, cup, vase"}
    assert model.predict(PHOTO, **typed).pairs[0].name == "blue vase"


def test_its_prior_holds_back_a_dishs_colour_and_the_commonest_poses(general):
    model, words = czsl_core.load(general).model, broad_words.broad_vocabulary()
    change = prior.log_prior(model, words) - prior.log_prior(model.untrained(), words)
    dull = words.ids([("red", "pizza"), ("parked", "bus"), ("standing", "zebra")])
    kept = words.ids([("white", "rice"), ("blue", "banana"), ("standing", "man"), ("red", "bus")])
    assert change.flatten()[dull].max() < -1 and change.flatten()[kept].min() > -0.01


def test_it_keeps_its_answers_as_does_one_with_added_photos(general, tmp_path, change_the_lists):
    added = tmp_path / "added"
    table = shutil.copy(FIXTURES / "photos" / "added.png", tmp_path).replace(".png", ".csv")
    Path(table).write_text("image,attribute,object\nadded.png,sku-114,urn\n")
    czsl_core.train(table, added, start_from=general)
    before = answers(general), answers(added)
    change_the_lists()
    assert (answers(general), answers(added)) == before


def test_one_of_format_2_has_the_prior_of_its_time(tmp_path, change_the_lists):
    record = read_record(shipped := find_checkpoint("baseline"))
    weights, text = read_tensors(shipped, record)
    del weights[ATTRIBUTE_PRIOR], weights[OBJECT_PRIOR]
    save_checkpoint(tmp_path / "old", record, weights, text)
    before = czsl_core.load(tmp_path / "old").predict(PHOTO)
    change_the_lists()
    assert czsl_core.load(tmp_path / "old").predict(PHOTO) == before
