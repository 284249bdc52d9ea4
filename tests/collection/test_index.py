import os
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import czsl_core
from czsl_core.collection import index as indexing
from czsl_core.collection.index import Encoder, build_index, list_folder
from czsl_core.errors import UserError
from czsl_core.runtime import progress


@pytest.fixture
def run(folder, tiny_cams, tmp_path, monkeypatch):
    """Index the folder into an empty cache, and count the photos that are encoded."""
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))
    batches, encode = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda e, p: batches.append(len(p)) or encode(e, p))

    def index_it(model=tiny_cams.model):
        batches.clear()
        index = build_index(model, list_folder(folder))
        return SimpleNamespace(index=index, encoded=sum(batches))

    return index_it


def test_only_new_content_is_encoded(run, folder, snapshot):
    before, first, second = snapshot(folder), run(), run()
    assert (first.encoded, second.encoded) == (96, 0)
    assert torch.equal(first.index.embeddings, second.index.embeddings)
    assert snapshot(folder) == before

    changed, deleted, moved = first.index.photos[:3]
    Image.new("RGB", (32, 32), "pink").save(changed)
    Image.new("RGB", (32, 32), "grey").save(folder / "new.png")
    deleted.unlink()
    moved.rename(folder / "moved.png")
    third = run()
    assert third.encoded == 2
    assert deleted not in third.index.photos
    assert not torch.equal(third.index.embeddings[0], first.index.embeddings[0])
    moved_row = third.index.row_of[folder / "moved.png"]
    assert torch.equal(third.index.embeddings[moved_row], first.index.embeddings[2])


def test_an_unchanged_file_is_not_read_but_a_disguised_change_is_seen(run, folder, monkeypatch):
    photo = folder / "plain.bmp"
    Image.new("RGB", (32, 32), "pink").save(photo)
    for each in folder.iterdir():
        os.utime(each, (1e9, 1e9))
    run()
    read, content_hash = [], indexing.content_hash
    monkeypatch.setattr(indexing, "content_hash", lambda p: read.append(p) or content_hash(p))
    Image.new("RGB", (32, 32), "grey").save(photo)  # Of the same size, and then of the same date.
    os.utime(photo, (1e9, 1e9))
    assert run().encoded == 1
    assert read == [photo]


def test_a_stopped_run_goes_on(run):
    def stop(step):
        if step.stage == "indexing photos" and step.done >= 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.watch(stop):
        run()
    assert run().encoded == 96 - 40


def test_each_model_has_its_own_rows_and_they_are_its_predictions(run, trained):
    run()
    baseline = czsl_core.load(trained("baseline"))
    result = run(baseline.model)
    assert result.encoded == 96
    words = baseline.model.method.vocabulary
    answer = baseline.predict(result.index.photos[7], vocabulary="model", filter="none")
    for word in answer.objects:
        stored = result.index.objects[7, words.object_index[word.name]].exp()
        assert float(stored) == pytest.approx(word.score, abs=0.05)


def test_unreadable_photos_are_named_and_left_out(run, folder, tiny_cams):
    (folder / "a broken.jpg").write_bytes(b"not a photo")
    (folder / "b link.jpg").symlink_to(folder / "nowhere.jpg")
    index = run().index
    assert len(index) == len(index.embeddings) == 96
    assert [path.name for path in index.unreadable] == ["a broken.jpg", "b link.jpg"]
    with pytest.raises(UserError, match="None of the photos can be read"):
        build_index(tiny_cams.model, list(index.unreadable))
