"""Measuring a model: its candidates, its figures, and their agreement with `predict`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from czsl_core.data.images import load_photo
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.metrics import evaluate_scores
from czsl_core.models.lookup import load_model
from czsl_core.predictor import Predictor
from czsl_core.scoring import scorer


@pytest.fixture
def evaluator(trained, tiny_dataset):
    return Evaluator(load_model(trained("cds", words="soft")), tiny_dataset)


@torch.no_grad()
@pytest.mark.parametrize("world", ["closed", "open"])
def test_zero_shot_equals_open_clips_own_recipe(tiny_dataset, world):
    model, samples = load_model("zero-shot", backbone="tiny-clip"), tiny_dataset.split("test")
    clip, words = model.backbone, tiny_dataset.vocabulary
    pairs = [(a, o) for a in words.attributes for o in words.objects]
    if world == "closed":
        pairs = [pair for pair in pairs if pair in words.seen | tiny_dataset.pairs("test")]
    texts = torch.tensor([clip.tokenize(f"a photo of {a} {o}") for a, o in pairs])
    pixels = torch.stack([clip.preprocess(load_photo(sample.path)) for sample in samples])
    scores = clip.model.get_logits(pixels, texts)[0].numpy()
    labels = [pairs.index(sample.pair) for sample in samples]
    expected = evaluate_scores(scores, labels, pairs, [pair in words.seen for pair in pairs])
    evaluation = Evaluator(model, tiny_dataset).run(world)
    assert np.concatenate(list(evaluation.raw())) == pytest.approx(scores, abs=0.02)
    assert evaluation.metrics.figures() == pytest.approx(expected.figures())
    assert evaluation.candidate_count == {"closed": 14, "open": 16}[world]


def test_streaming_a_row_at_a_time_gives_the_same_figures(evaluator, monkeypatch):
    whole = evaluator.run("open").metrics
    monkeypatch.setattr(scorer, "_BLOCK_CELLS", 1)
    streamed = evaluator.run("open")
    assert len(list(streamed.raw())) == 18 and streamed.metrics == whole


def test_predict_gives_the_answers_that_were_evaluated(evaluator):
    predictor = Predictor(evaluator.model)
    for sample, said in zip(evaluator.samples, evaluator.run("open").answers, strict=True):
        best = predictor.predict(sample.path, vocabulary="model", filter="none").pairs[0]
        assert ((best.attribute, best.object), best.score) == (
            said.pair,
            pytest.approx(said.score, abs=5e-3),
        )


@pytest.mark.parametrize("kind", ["similarity", "specificity"])
def test_only_kept_pairs_are_embedded_and_a_dropped_truth_counts_as_wrong(
    evaluator, monkeypatch, kind
):
    asked, prompts = [], type(evaluator.model.method.prompts)
    table = prompts.table
    monkeypatch.setattr(prompts, "table", lambda p, k, i: asked.extend(i) or table(p, k, i))
    evaluation = evaluator.run("open", kind, low=2, high=3)
    assert {words for words in asked if len(words) == 2} == evaluator.dataset.pairs("train")
    assert (evaluation.candidate_count, evaluation.metrics.unseen) == (12, 0)
    assert evaluation.metrics.seen > 0.8


def test_zero_shot_chooses_its_threshold_on_validation(tiny_dataset):
    model = load_model("zero-shot", backbone="tiny-siglip")
    chosen = Evaluator(model, tiny_dataset, "val").choose_thresholds("similarity").chosen
    assert Evaluator(model, tiny_dataset).run("open", "similarity").candidate_count == chosen.kept


def test_photos_with_no_training_split_borrow_the_models_seen_pairs(evaluator, tiny_dataset):
    alone = replace(tiny_dataset, samples=tuple(tiny_dataset.split("test")))
    assert Evaluator(evaluator.model, alone).run().metrics == evaluator.run().metrics


def test_a_split_whose_unseen_pairs_the_model_trained_on_is_flagged(evaluator):
    samples = [
        s for s in evaluator.dataset.samples if (s.pair, s.split) != (("red", "net"), "train")
    ]
    (said,) = Evaluator(
        evaluator.model, replace(evaluator.dataset, samples=tuple(samples))
    ).cautions()
    assert "trained on 1 of these unseen pairs" in said


def test_requests_that_make_no_sense_are_refused(evaluator, tiny_dataset):
    with pytest.raises(UserError, match="nothing to filter"):
        evaluator.run("closed", "similarity")
    with pytest.raises(UserError, match="does not take a threshold"):
        evaluator.run("open", low=0.5)
    with pytest.raises(UserError, match="has no test photos"):
        Evaluator(
            evaluator.model, replace(tiny_dataset, samples=tuple(tiny_dataset.split("train")))
        )
