"""The per-pair statistics and the classifier, against direct calculations."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from czsl_core.models.record import AddedPair, ClassifierWeights
from czsl_core.models.statistics import PairStatistics
from czsl_core.scoring.classifier import AddedPairs, PairClassifier
from czsl_core.training.classifier_fit import fit_weights
from czsl_core.vocabulary import Vocabulary

PAIRS = [("blue", "cup"), ("blue", "hat"), ("red", "cup")]
WORDS = Vocabulary.of("blue, red", "cup, hat", PAIRS)
WEIGHTS = ClassifierWeights(nearness=1.0, zero_shot=1.0, pair_variance=0.2)


@pytest.fixture
def photos():
    """Embeddings (60, 4) around three centres, and each one's row in PAIRS."""
    random, rows = torch.Generator().manual_seed(0), torch.arange(60) % 4 % 3
    noise = torch.randn(60, 4, generator=random) * torch.tensor([0.3, 0.1, 0.05, 0.05])
    return torch.eye(4)[rows + 1] + noise, rows


def statistics_of(embeddings, rows):
    return PairStatistics.of(embeddings, [[PAIRS[row]] for row in rows])


def test_distances_are_mahalanobis_with_a_shrunk_covariance(photos):
    embeddings, rows = photos
    means = torch.stack([embeddings[rows == row].mean(0) for row in range(3)])
    scatter = (embeddings - means[rows]).T @ (embeddings - means[rows])
    floor = 3 * scatter.trace() / 4
    precision = floor * torch.linalg.inv(scatter + floor * torch.eye(4))
    gaps = embeddings[:, None] - means
    expected = torch.einsum("npi,ij,npj->np", gaps, precision, gaps) / (1 + 1 / rows.bincount())
    assert_close(statistics_of(*photos).distances(embeddings), expected, atol=1e-4, rtol=0)


def test_statistics_add_up_to_those_of_all_the_photos(photos):
    embeddings, rows = photos
    joined = statistics_of(embeddings[:25], rows[:25]) + statistics_of(embeddings[25:], rows[25:])
    stored = PairStatistics.from_bytes(joined.to_bytes(), width=4)
    expected = statistics_of(*photos).distances(embeddings)
    assert_close(stored.distances(embeddings), expected, atol=5e-3, rtol=0)


def test_the_means_are_a_ridge_regression_on_the_words(photos):
    statistics, embeddings = statistics_of(*photos), photos[0]
    # Columns: common, two attributes, two objects, four pairs. Rows: the grid's four pairs.
    design = np.hstack(
        [np.ones((4, 1)), np.eye(2).repeat(2, 0), np.tile(np.eye(2), (2, 1)), np.eye(4)]
    )
    variances = np.array([10, 0.3, 0.3, 1, 1, *[0.2] * 4])
    centre, rows = statistics.whiten(statistics.means).mean(0).numpy(), design[photos[1]]
    targets = statistics.whiten(embeddings).numpy() - centre
    means = centre + design @ np.linalg.solve(
        rows.T @ rows + np.diag(1 / variances), rows.T @ targets
    )
    expected = -((statistics.whiten(embeddings).numpy()[:, None] - means) ** 2).sum(-1)
    classifier = PairClassifier(statistics, WORDS, WEIGHTS, torch.zeros(3, 4))
    found = classifier.nearness(embeddings, torch.arange(4)).numpy()
    assert found - found[:, :1] == pytest.approx(expected - expected[:, :1], abs=1e-3)


def test_the_word_probes_are_ridge_regressions_on_the_photos_themselves(photos):
    embeddings, rows = (
        torch.cat([each[photos[1] == row][:15] for row in range(3)]) for each in photos
    )
    is_blue, is_cup = (rows < 2).numpy(), (rows != 1).numpy()
    words = np.stack([is_blue, ~is_blue, is_cup, ~is_cup], 1)
    fit = Ridge(alpha=0.1).fit(embeddings.numpy(), words).predict(embeddings.numpy())
    classifier = PairClassifier(statistics_of(embeddings, rows), WORDS, WEIGHTS, torch.zeros(3, 4))
    found = classifier.word_fit(embeddings, torch.arange(4)).numpy()
    assert found == pytest.approx(fit[:, [0, 0, 1, 1]] + fit[:, [2, 3, 2, 3]], abs=1e-3)


def test_a_name_that_means_nothing_does_not_lose_its_pair_its_photos(photos):
    embeddings, rows = photos
    names = 3 + 5 * torch.eye(4)[1:]
    names[2] = 0
    weights = ClassifierWeights(nearness=3.0, zero_shot=1.0, pair_variance=0.2)
    classifier = PairClassifier(
        statistics_of(*photos), WORDS, weights, names * (torch.arange(4) > 0)
    )
    zero_shot = embeddings @ (names * (torch.arange(4) > 0)).T
    assert not (zero_shot.argmax(1) == 2).any()
    assert (classifier(embeddings, torch.arange(3), zero_shot).argmax(1) == rows).all()


def test_an_added_pair_wins_its_own_photos_and_no_others(photos):
    embeddings, rows = photos
    added = AddedPairs(
        statistics_of(*photos), [AddedPair(PAIRS[2], 0.5, True)], WORDS, np.arange(4)
    )
    foreign = torch.tensor([[0.0, -1, -1, 0.5]])
    logits = torch.tensor([5.0, 0, -9, 0]).expand(61, -1)
    winners = added(torch.cat([embeddings, foreign]), logits).argmax(1)
    assert winners.tolist() == [2 * (row == 2) for row in rows.tolist()] + [0]


def test_the_weights_that_drew_the_labels_are_recovered():
    random = np.random.default_rng(0)
    terms = random.normal(size=(3_000, 6, 2))
    labels = (terms @ [3.0, 0.5] + random.gumbel(size=(3_000, 6))).argmax(1)
    labels[:90] = random.integers(6, size=90)
    weights = fit_weights(torch.from_numpy(terms), labels.tolist(), usual=[1.0, 1.0])
    assert weights == pytest.approx([3.0, 0.5], rel=0.12)
