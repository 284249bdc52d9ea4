"""Which model a run keeps, and what it says of it."""

from dataclasses import asdict, replace

import pytest
import torch

import czsl_core
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.methods.presets import make_settings
from czsl_core.models.lookup import load_model
from czsl_core.models.model import Model
from czsl_core.models.record import read_record
from czsl_core.training import fitting
from czsl_core.training.run import Run
from czsl_core.training.trainer import train


def only(dataset, keep):
    return replace(dataset, samples=tuple(filter(keep, dataset.samples)))


def test_the_seed_decides_the_weights(tmp_path, tiny_dataset, tiny_settings, trained):
    torch.manual_seed(123)
    assert train(tiny_dataset, tiny_settings("cams"), tmp_path) == read_record(trained("cams"))
    assert read_record(trained("cams", seed=1)).files != read_record(trained("cams")).files


@pytest.mark.parametrize(("method", "epoch"), [("csp", 1), ("cds", 3)])
def test_the_best_epoch_is_kept_but_never_the_warm_up(
    tmp_path, monkeypatch, tiny_dataset, tiny_settings, method, epoch
):
    merits = iter([0.9, 0.5, 0.7, 0.6])
    monkeypatch.setattr(fitting, "selection_score", lambda _: next(merits))
    assert train(tiny_dataset, tiny_settings(method), tmp_path).epoch == epoch


def test_the_recorded_figures_are_those_of_the_saved_model(trained, tiny_dataset):
    model = load_model(trained("cams", words="soft", lora_rank=2, lora_targets="all"))
    evaluator = Evaluator(model, tiny_dataset, "val")
    for world in ("closed", "open"):
        assert model.record.validation[world] == evaluator.run(world).metrics.figures()
    zero_shot = Evaluator(Model.zero_shot(model.backbone), tiny_dataset, "val").run()
    assert model.record.validation["zero-shot closed"] == zero_shot.metrics.figures()


@pytest.fixture
def misleading(tiny_dataset, tiny_settings):
    """Validation labelled as zero-shot would label it, so that training can only do harm."""
    zero_shot = load_model("zero-shot", backbone=tiny_settings().backbone)
    answers = iter(Evaluator(zero_shot, tiny_dataset, "val").run("open").answers)
    samples = [
        replace(s, **dict(zip(("attribute", "object"), next(answers).pair, strict=True)))
        if s.split == "val"
        else s
        for s in tiny_dataset.samples
    ]
    return replace(tiny_dataset, samples=tuple(samples))


def test_training_that_does_not_beat_zero_shot_says_so_and_still_answers(
    tmp_path, caplog, misleading, tiny_settings
):
    model = czsl_core.train(misleading, tmp_path, **asdict(tiny_settings("cams")))
    assert "Training did not help" in caplog.text
    assert "did not beat zero-shot" in (tmp_path / "README.md").read_text()
    terms = model.predict(misleading.samples[0].path, vocabulary="model").pairs[0].terms
    assert terms.keys() - {"balance"} == {"global", "composition", "attribute", "object"}


def test_a_papers_recipe_keeps_the_epoch_by_the_closed_world(tmp_path, tiny_dataset, tiny_settings):
    record = train(tiny_dataset, tiny_settings("csp", as_published=True), tmp_path)
    assert record.protocol == "published"
    assert all(epoch.open_auc is None for epoch in Run(tmp_path).history())


def test_training_that_helps_gives_no_warning(tmp_path, caplog, tiny_dataset, tiny_settings):
    czsl_core.train(tiny_dataset, tmp_path, **asdict(tiny_settings("csp")))
    assert not [line for line in caplog.records if line.levelname == "WARNING"]


@pytest.mark.parametrize("method", ["cams", "cds"])
def test_with_no_validation_photos_the_last_epoch_is_kept_and_folds_measure_it(
    tmp_path, tiny_data, tiny_dataset, tiny_settings, method
):
    record = train(
        only(tiny_dataset, lambda s: s.split == "train"), tiny_settings(method), tmp_path
    )
    assert (record.epoch, record.protocol) == (4, "cross-validation")
    assert record.first_answers.trained.accuracy > 0.8
    answer = czsl_core.load(tmp_path).predict(
        tiny_data.parent / "red-fence-6.png", vocabulary="model"
    )
    assert answer.pairs[0].name == "red fence"


@pytest.mark.parametrize("seen", [True, False])
def test_validation_of_only_seen_or_only_unseen_pairs_goes_by_accuracy(
    tmp_path, tiny_dataset, tiny_settings, seen
):
    pairs = tiny_dataset.pairs("train")
    dataset = only(tiny_dataset, lambda s: s.split == "train" or (s.pair in pairs) == seen)
    figures = train(dataset, tiny_settings("cds"), tmp_path).validation["closed"]
    assert figures["auc"] is None and figures["seen" if seen else "unseen"] > 0.8


def test_a_word_with_no_training_photo_is_left_to_the_backbone(
    tmp_path, tiny_dataset, tiny_settings
):
    dataset = only(tiny_dataset, lambda s: s.split != "train" or s.attribute != "blue")
    record = train(dataset, tiny_settings("cams", lora_rank=2), tmp_path)
    assert record.attributes == ("green", "red", "yellow")
    assert Evaluator(load_model(tmp_path), dataset).run("open").candidate_count == 16


@pytest.mark.parametrize("method", ["cams", "cds"])
def test_one_attribute_or_one_object_is_enough(tmp_path, tiny_dataset, tiny_settings, method):
    for name, keep in {
        "red": lambda s: s.attribute == "red",
        "net": lambda s: s.object == "net",
    }.items():
        record = train(only(tiny_dataset, keep), tiny_settings(method, epochs=2), tmp_path / name)
        assert record.validation["closed"]["seen"] > 0.6


def test_one_pair_is_refused_before_anything_is_written(tmp_path, tiny_dataset, tiny_settings):
    with pytest.raises(UserError, match="fewer than two pairs"):
        train(only(tiny_dataset, lambda s: s.pair == ("red", "net")), tiny_settings(), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [{"branches": "ao"}, {"branches": "a"}, {"branches": "gc", "gate": False}, {"blocks": 4}],
    ids=str,
)
def test_each_ablation_of_cams_trains_and_predicts(trained, tiny_data, options):
    model = czsl_core.load(trained("cams", lora_rank=2, epochs=2, **options))
    best = model.predict(tiny_data.parent / "red-fence-6.png", vocabulary="model").pairs[0]
    assert best.attribute == "red"
    assert {branch[0] for branch in best.branches} == set(options.get("branches", "gcao"))


@pytest.mark.parametrize(
    ("preset", "column"),
    [
        ("mit-states", (1e-4, 8, 0.85, 128)),
        ("ut-zappos", (2.5e-4, 9, 0.65, 64)),
        ("c-gqa", (1e-4, 12, 0.85, 128)),
    ],
)
def test_the_paper_presets_are_table_7(preset, column):
    s = make_settings("cams", preset)
    assert (s.lr, s.blocks, s.beta, s.lora_rank) == column
    assert (s.batch_size, s.epochs, s.weight_decay, s.latents) == (64, 15, 1e-5, 32)
    assert (s.optimizer, s.lora_dropout, s.primitive_loss, s.word_dropout) == (
        "adam",
        0.1,
        0.5,
        0.3,
    )
    assert (s.branches, s.gate, s.word_lr, s.lora_lr) == ("gcao", True, s.lr, s.lr)
