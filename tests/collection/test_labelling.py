import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from czsl_core.collection.classifier import RidgeClassifier
from czsl_core.collection.index import build_index
from czsl_core.collection.labelling import Labeller, _best_pairs, label_words
from czsl_core.collection.labels import Edit
from czsl_core.collection.search import Searcher
from czsl_core.models.lookup import load_model
from czsl_core.vocabulary import Vocabulary


@pytest.fixture
def labels(folder, open_labels):
    return open_labels(folder)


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
    classifier = RidgeClassifier(torch.from_numpy(features), flat, words)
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
    labels.apply([Edit("set", photo, typed=_truth(photo)) for photo in page])
    proposals, after = propose()
    assert proposals.keys() == set(labels.photos) - set(page)
    assert before < 0.3
    assert after > 0.9


def test_a_table_with_half_of_each_label_keeps_it_and_the_rest_is_proposed(
    folder, open_labels, tiny_cams
):
    # The words are not the photos' own, so no proposal could have them by chance.
    (folder / "half.csv").write_text(
        "image,attribute,object\nred-net-0.png,,hammock\nblue-net-0.png,woven;old,\n"
        "red-fence-0.png,red,fence\n"
    )
    labels = open_labels(folder)
    labeller = Labeller(Searcher(build_index(tiny_cams.model, labels.photos)))
    words = label_words(labels, tiny_cams.model)
    proposals = labeller.propose(words, labels.confirmed, labels.halves)
    red, blue = folder / "red-net-0.png", folder / "blue-net-0.png"
    assert (proposals[red].pair[1], proposals[blue].pair[0]) == ("hammock", "woven")
    assert 1 / 3 <= proposals[red].score <= 1  # The best of three attributes.
    labels.apply([Edit("accept", blue, ("woven", "fence"))])
    assert labels.confirmed[blue] == (("old", "fence"), ("woven", "fence"))
