"""The per-pair statistics and the classifier, against direct calculations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from czsl_core.methods.pair_classifier import PairClassifier, solve
from czsl_core.methods.statistics import PairStatistics
from czsl_core.vocabulary import Vocabulary

PAIRS = [("blue", "cup"), ("blue", "hat"), ("red", "cup")]
WORDS = Vocabulary.of("blue, red", "cup, hat", PAIRS)


@pytest.fixture
def photos():
    """Embeddings (60, 4) around three centres, and each one's row in PAIRS."""
    random, rows = torch.Generator().manual_seed(0), torch.arange(60) % 4 % 3
    noise = torch.randn(60, 4, generator=random) * torch.tensor([0.3, 0.1, 0.05, 0.05])
    return torch.eye(4)[rows + 1] + noise, rows


def statistics_of(embeddings, rows):
    return PairStatistics.of(embeddings, [[PAIRS[row]] for row in rows])


def terms_of(statistics, embeddings, names=None, words=WORDS):
    """`names` has a row for each pair of the grid."""
    names = torch.zeros(len(words), 4) if names is None else names
    solution = solve(
        statistics, lambda own: names[words.ids(own)], words.pairs(np.arange(len(words)))
    )
    classifier = PairClassifier(statistics, solution, names.device)
    rows = classifier.rows(words, np.arange(len(words)))
    return classifier.terms(embeddings, rows, embeddings @ names.T)


def test_a_stored_solution_is_read_back_and_goes_when_photos_are_added(photos):
    plain = PairStatistics.of(photos[0], [[PAIRS[row]] for row in photos[1]])
    solution = solve(plain, lambda pairs: torch.ones(len(pairs), 4), PAIRS)
    read = PairStatistics.from_bytes(replace(plain, solution=solution).to_bytes(), 4)
    torch.testing.assert_close(read.solution, solution, rtol=0, atol=0)
    assert not (read + plain).solution and not read.commonest(2, 1).solution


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
    variances = np.array([10, 0.3, 0.3, 1, 1, *[0.3] * 4])
    centre, rows = statistics.whiten(statistics.means).mean(0).numpy(), design[photos[1]]
    targets = statistics.whiten(embeddings).numpy() - centre
    means = centre + design @ np.linalg.solve(
        rows.T @ rows + np.diag(1 / variances), rows.T @ targets
    )
    expected = -((statistics.whiten(embeddings).numpy()[:, None] - means) ** 2).sum(-1)
    found = terms_of(statistics, embeddings)["nearness"].numpy()
    assert found - found[:, :1] == pytest.approx(expected - expected[:, :1], abs=1e-3)


def test_the_word_probes_are_ridge_regressions_on_the_photos_themselves(photos):
    embeddings, rows = (
        torch.cat([each[photos[1] == row][:15] for row in range(3)]) for each in photos
    )
    is_blue, is_cup = (rows < 2).numpy(), (rows != 1).numpy()
    words = np.stack([is_blue, ~is_blue, is_cup, ~is_cup], 1)
    fit = Ridge(alpha=0.1).fit(embeddings.numpy(), words).predict(embeddings.numpy())
    found = terms_of(statistics_of(embeddings, rows), embeddings)["words"].numpy()
    assert found == pytest.approx(fit[:, [0, 0, 1, 1]] + fit[:, [2, 3, 2, 3]], abs=1e-3)


def test_a_name_that_means_nothing_does_not_lose_its_pair_its_photos(photos):
    embeddings, rows = photos
    names = (3 + 5 * torch.eye(4)[[1, 2, 0, 0]]) * (torch.arange(4) > 0)
    names[2:] = 0
    assert not ((embeddings @ names.T).argmax(1) == 2).any()
    terms = terms_of(statistics_of(*photos), embeddings, names)
    assert ((3 * terms["nearness"] + terms["name"])[:, :3].argmax(1) == rows).all()


def test_a_word_with_no_photo_adds_nothing_and_leaves_the_others_as_they_were(photos):
    statistics, wider = statistics_of(*photos), Vocabulary.of("blue, red, teal", "cup, hat")
    own, more = (terms_of(statistics, photos[0], words=words) for words in (WORDS, wider))
    assert_close(more["nearness"][:, :4], own["nearness"])
    # The two attributes' fits sum to 1, and "teal" has none.
    assert_close(more["words"][:, 4], (own["words"][:, 0] + own["words"][:, 2] - 1) / 2)
