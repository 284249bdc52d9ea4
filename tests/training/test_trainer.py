"""Which model a run keeps, and what it says of it."""

from dataclasses import replace

import pytest
import torch

import czsl_core
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.methods.presets import make_settings
from czsl_core.models.lookup import load_model
from czsl_core.models.model import Model
from czsl_core.models.record import read_record
from czsl_core.training import trainer
from czsl_core.training.calibration import calibrate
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
    monkeypatch.setattr(trainer, "selection_score", lambda _: next(merits))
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
        replace(s, **dict(zip(("attribute", "object"), next(answers)[0], strict=True)))
        if s.split == "val"
        else s
        for s in tiny_dataset.samples
    ]
    return replace(tiny_dataset, samples=tuple(samples))


def test_training_that_does_not_beat_zero_shot_says_so_and_ends_no_worse(
    tmp_path, caplog, misleading, tiny_settings
):
    record = train(misleading, tiny_settings("cams"), tmp_path)
    assert "Training did not help" in caplog.text
    assert "did not beat zero-shot" in (tmp_path / "README.md").read_text()
    assert record.calibration.trust < 1
    figures = Evaluator(load_model(tmp_path), misleading, "val").run("open").metrics.figures()
    assert figures == record.validation["zero-shot open"]


def test_calibration_returns_a_record_and_leaves_the_model_as_it_was(trained, misleading):
    model = load_model(trained("cams"))
    fitted = calibrate(Evaluator(model, misleading, "val"))
    assert model.record == read_record(trained("cams"))
    assert fitted.calibration.trust < model.record.calibration.trust


def test_summed_probabilities_are_blended_with_zero_shot_as_logarithms(trained, tiny_dataset):
    evaluator = Evaluator(
        load_model(trained("cams", fusion="probability")), tiny_dataset, with_frozen=True
    )
    zero_shot, blended, alone = (
        torch.tensor(next(evaluator.with_calibration(trust=trust).run("open").blocks()))
        for trust in (0.0, 0.5, 1.0)
    )
    torch.testing.assert_close(blended, (zero_shot + alone.log()) / 2)


def test_a_papers_recipe_never_blends_zero_shot_in(tmp_path, misleading, tiny_settings):
    record = train(misleading, tiny_settings("csp", as_published=True), tmp_path)
    assert record.calibration.trust == 1
    assert all(epoch.open_auc is None for epoch in Run(tmp_path).history())


def test_training_that_helps_gives_no_warning(tmp_path, caplog, tiny_dataset, tiny_settings):
    assert train(tiny_dataset, tiny_settings("csp"), tmp_path).calibration.trust == 1
    assert not [line for line in caplog.records if line.levelname == "WARNING"]


@pytest.mark.parametrize("method", ["cams", "cds"])
def test_with_no_validation_photos_the_last_epoch_is_kept(
    tmp_path, caplog, tiny_data, tiny_dataset, tiny_settings, method
):
    record = train(
        only(tiny_dataset, lambda s: s.split == "train"), tiny_settings(method), tmp_path
    )
    assert (record.epoch, record.validation) == (4, {})
    assert "no validation photos" in caplog.text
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
    assert (s.branches, s.gate, s.hold_steps, s.word_lr, s.lora_lr) == ("gcao", True, 1, s.lr, s.lr)
