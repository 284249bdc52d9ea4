"""Batches of several sizes and kinds, from a simulated model whose true pairs are known."""

import numpy as np
import pytest
from scipy.special import log_softmax

import czsl_core
from czsl_core.adaptation.adapter import Adapter, Observation, estimate_weight
from czsl_core.adaptation.label_shift import Posteriors
from czsl_core.models.answers import FirstAnswers, Tally

SEPARATION = 2.5


def with_history(model, training_photos, accuracy):
    tally = Tally(1_000, int(1_000 * accuracy), None, None, 0)
    first_answers = FirstAnswers(tally, None, None)
    words = model.method.vocabulary
    _, logits = simulate(model, "no unseen pair", 500, 2)
    mean = zip(words.pairs(np.arange(len(words))), np.exp(logits).mean(0).tolist(), strict=True)
    return model.with_record(
        training_photos=training_photos, first_answers=first_answers, mean_prediction=tuple(mean)
    )


@pytest.fixture(scope="module")
def model(trained):
    return with_history(czsl_core.load(trained("baseline")).model, 2_000, 0.7)


def simulate(model, kind, photos, seed):
    """The labels, and the exact posteriors under the prior that the model is calibrated for."""
    seen, random = model.method.vocabulary.seen_mask, np.random.default_rng(seed)
    of_seen, of_unseen = np.flatnonzero(seen), np.flatnonzero(~seen)
    occurring = {
        "no unseen pair": of_seen,
        "many unseen pairs": [*of_seen[:3], *of_unseen[:3]],
        "one pair": of_unseen[:1],
    }
    labels = random.choice(occurring[kind], photos)
    features = SEPARATION * np.eye(len(seen))[labels] + random.normal(size=(photos, len(seen)))
    prior = np.where(seen, 0.5 / len(of_seen), 0.5 / len(of_unseen))
    return labels, log_softmax(SEPARATION * features + np.log(prior), 1).astype(np.float32)


def adapted_logits(model, observed, logits):
    classes = np.broadcast_to(np.arange(observed.shape[1], dtype=np.int32), observed.shape)
    adapted = Adapter(model).adapt([Observation(Posteriors(classes, observed), 0)])
    adaptation, offsets = adapted.record.adaptation, np.zeros(logits.shape[1])
    ids = model.method.vocabulary.ids(each.pair for each in adaptation.estimates)
    offsets[ids] = [each.offset for each in adaptation.estimates]
    return adaptation.sharpness * (logits + offsets)


@pytest.mark.parametrize("photos", [20, 100, 1_000])
@pytest.mark.parametrize("kind", ["no unseen pair", "many unseen pairs", "one pair"])
def test_later_photos_lose_neither_accuracy_nor_precision(model, kind, photos):
    (_, observed), (labels, before) = (
        simulate(model, kind, photos, 0),
        simulate(model, kind, 4_000, 1),
    )
    after = adapted_logits(model, observed, before)

    def figures(logits):
        is_right, is_confident = logits.argmax(1) == labels, log_softmax(logits, 1).max(1) > -0.5
        return is_right.mean(), is_right[is_confident].mean()

    (accuracy, precision), (new_accuracy, new_precision) = figures(before), figures(after)
    assert new_accuracy >= accuracy + (0.02 if photos == 1_000 else 0)
    assert new_precision >= precision


def test_a_few_photos_of_one_pair_change_almost_no_other_prediction(model):
    (_, observed), (_, others) = (
        simulate(model, "one pair", 5, 0),
        simulate(model, "no unseen pair", 4_000, 1),
    )
    assert (adapted_logits(model, observed, others).argmax(1) == others.argmax(1)).mean() > 0.98


def test_an_unseen_pair_that_the_model_always_overrates_is_not_taken_to_occur(model):
    words = model.method.vocabulary
    seen, unseen = np.flatnonzero(words.seen_mask), np.flatnonzero(~words.seen_mask)

    def overrating(photos, seed):
        labels, logits = simulate(model, "no unseen pair", photos, seed)
        logits[:, unseen[0]] = logits[:, seen[:4]].max(1) - 0.5
        return labels, log_softmax(logits, 1)

    shares = np.exp(overrating(500, 2)[1]).mean(0).tolist()
    mean = tuple(zip(words.pairs(np.arange(len(words))), shares, strict=True))
    labels, logits = overrating(2_000, 0)
    after = adapted_logits(model.with_record(mean_prediction=mean), logits, logits)
    assert (after.argmax(1) == labels).mean() >= (logits.argmax(1) == labels).mean()
    assert unseen[0] in adapted_logits(model, logits, logits).argmax(1)  # Its record lacks that.


def test_the_weight_follows_the_photos_and_the_held_out_accuracy(model):
    def weight(photos, training_photos, accuracy):
        return estimate_weight(photos, with_history(model, training_photos, accuracy).record)

    assert weight(200, 70, 0.5) == pytest.approx(0.8 / 3)
    assert weight(200, 70, 0.1) < 0.05 < 0.6 < weight(200, 70, 0.9)
    assert weight(1, 10_000, 0.5) < 0.005
