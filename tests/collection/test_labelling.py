import io

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

from czsl_core.collection.classifier import Classifier
from czsl_core.collection.index import build_index
from czsl_core.collection.labelling import Labeller, _best_pairs, label_table, label_words
from czsl_core.collection.labels import Labels
from czsl_core.collection.search import Searcher
from czsl_core.data.loading import read_listing
from czsl_core.errors import UserError
from czsl_core.models.lookup import load_model
from czsl_core.vocabulary import Vocabulary


@pytest.fixture
def labels(folder, tmp_path):
    return Labels(folder, tmp_path / "labels.json")


def _truth(photo):
    return tuple(photo.stem.split("-")[:2])


def test_the_best_pair_is_that_of_three_ridge_regressions_over_the_whole_grid():
    random, words = np.random.default_rng(0), Vocabulary.of("a,b,c", "x,y")
    features = random.normal(size=(60, 8)).astype(np.float32) / 3
    labelled, labels = np.array([0, 3, 4]), random.integers(3, size=12)
    ids = labelled[labels]

    def outputs(targets, count):
        fitted = Ridge(0.2, fit_intercept=False).fit(features[:12], np.eye(count)[targets])
        return 4 * fitted.predict(features)

    grid = outputs(ids // 2, 3)[:, :, None] + outputs(ids % 2, 2)[:, None]
    expected = torch.tensor(grid.reshape(60, 6) + outputs(ids, 6).clip(0)).softmax(1).max(1)

    flat = torch.zeros(60, 3), torch.zeros(60, 2)
    classifier = Classifier(torch.from_numpy(features), flat, words)
    classifier.fit(torch.arange(12), torch.from_numpy(labels), labelled)
    best, score = _best_pairs(classifier(torch.arange(60)), words, torch.from_numpy(labelled))
    assert best.tolist() == expected.indices.tolist()
    assert set(best.tolist()) - set(labelled)  # A pair with no label can win.
    assert score.numpy() == pytest.approx(expected.values.numpy(), abs=1e-4)


def test_one_page_of_corrections_teaches_words_that_mean_nothing_to_the_backbone(labels):
    model = load_model("zero-shot", backbone="tiny-siglip")
    labeller = Labeller(Searcher(build_index(model, labels.photos)))
    labels.use_words(("blue", "green", "red", "yellow"), ("board", "fence", "ladder", "net"))

    def propose():
        proposals = labeller.propose(label_words(labels, model), labels.confirmed)
        return proposals, np.mean([p.pair == _truth(photo) for photo, p in proposals.items()])

    proposals, before = propose()
    page = labeller.most_useful(proposals, 24)
    assert len(set(page)) == 24
    assert len(set(map(_truth, page))) >= 13
    labels.confirm({photo: (_truth(photo),) for photo in page})
    proposals, after = propose()
    assert proposals.keys() == set(labels.photos) - set(page)
    assert before < 0.3
    assert after > 0.9


def test_labels_are_saved_as_they_are_made_and_can_be_undone(labels, folder, tmp_path, snapshot):
    before, (first, second, *_) = snapshot(folder), labels.photos
    labels.confirm({first: (("red", "net"),), second: (("red", "net"),)})
    labels.confirm({first: ()})
    labels.use_words(("red",), ())
    assert Labels(folder, tmp_path / "labels.json").confirmed == {second: (("red", "net"),)}
    labels.undo()
    again = Labels(folder, tmp_path / "labels.json")
    assert (again.confirmed.keys(), again.words) == ({first, second}, (("red",), ()))
    assert snapshot(folder) == before

    first.rename(tmp_path / "away.png")
    Labels(folder, tmp_path / "labels.json").confirm({second: ()})
    (tmp_path / "away.png").rename(first)
    assert Labels(folder, tmp_path / "labels.json").confirmed.keys() == {first}


def test_a_saved_file_of_version_1_opens_and_a_damaged_one_is_kept(folder, tmp_path):
    file = tmp_path / "labels.json"
    file.write_text('{"format_version": 1, "labels": {"red-net-0.png": [["red", "net"]]}}')
    assert Labels(folder, file).confirmed == {folder / "red-net-0.png": (("red", "net"),)}
    file.write_text('{"format_version": 1, "lab')
    with pytest.raises(UserError, match="damaged"):
        Labels(folder, file)
    assert file.read_text().endswith('"lab')


def test_folder_names_are_labels_only_when_asked(folder, tmp_path):
    for name in ("camera roll", "red net"):
        (tmp_path / "phone" / name).mkdir(parents=True)
        next(folder.iterdir()).rename(tmp_path / "phone" / name / "1.png")
    plain = Labels(tmp_path / "phone", tmp_path / "labels.json")
    assert (len(plain.photos), plain.confirmed, plain.notes) == (2, {}, [])
    assert (
        len(Labels(tmp_path / "phone", tmp_path / "labels.json", folder_labels=True).confirmed) == 2
    )


def test_a_partly_labelled_table_comes_back_with_only_confirmed_labels(folder, tmp_path, tiny_cams):
    (folder / "partly.csv").write_text(
        "image,attribute,object,split\n"
        "red-net-0.png,red;woven,net,test\nblue-net-0.png,,,\ngreen-net-0.png,,,\n"
    )
    labels = Labels(folder / "partly.csv", tmp_path / "labels.json")
    labels.confirm({folder / "blue-net-0.png": (("=blue", "net"),)})
    labeller = Labeller(Searcher(build_index(tiny_cams.model, labels.photos)))
    proposals = labeller.propose(label_words(labels, tiny_cams.model), labels.confirmed)
    content = label_table(labels, proposals, relative=False)

    rows = pd.read_csv(io.BytesIO(content), keep_default_na=False)
    assert list(rows.status) == ["confirmed", "proposed", "confirmed", "confirmed"]
    assert list(rows.attribute) == ["'=blue", "", "red", "woven"]
    assert rows.proposed_object[1] == "net"
    (tmp_path / "download.csv").write_bytes(content)
    listing = read_listing(tmp_path / "download.csv")
    read = [(entry.attribute, entry.split) for entry in listing.entries]
    assert read == [("=blue", "train"), ("red", "test"), ("woven", "test")]
    assert listing.unlabelled == (folder / "green-net-0.png",)
