"""What holds for every method in the registry, on both kinds of backbone."""

import pytest
import torch
from torch.testing import assert_close

import czsl_core
from czsl_core.backbones import load_backbone
from czsl_core.backbones.base import POOLED
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.methods import AUTO, FEW_SHOT, TRAINABLE, method_class
from czsl_core.methods.base import unit
from czsl_core.models.checkpoint import load_checkpoint, save_checkpoint
from czsl_core.models.lookup import load_model
from czsl_core.models.model import Model
from czsl_core.models.record import Record
from czsl_core.predictor import Predictor

LORA = {"lora_rank": 2, "lora_targets": "all"}


def forms(method):
    """The frozen form that `quick` uses, and the papers' form."""
    lora = LORA if method in ("baseline", "cams") else {}
    return {"frozen": {}, "soft": {"words": "soft"} | lora}


def every(methods):
    return pytest.mark.parametrize(
        ("method", "options"),
        [
            pytest.param(method, options | {"backbone": backbone}, id=f"{method}-{form}-{backbone}")
            for method in methods
            for form, options in forms(method).items()
            for backbone in ("tiny-siglip", "tiny-clip")
        ],
    )


METHODS = [method for method in TRAINABLE if method != AUTO]
every_model = every(METHODS)
every_network = every(method for method in METHODS if not method_class(method).has_closed_form)


@every_network
def test_training_starts_from_the_frozen_model(build, batch, method, options):
    made = build(method, **options)
    pixels = torch.randn(2, 3, 32, 32)
    features = made.backbone.lower(pixels, {*made.reads, POOLED})
    for embedding in made(features).branches.values():
        assert_close(embedding, unit(features[POOLED]))
    zero_shot = Model.zero_shot(made.backbone).method.prompts
    expected = zero_shot.table("pair", sorted(made.vocabulary.seen))
    assert_close(batch(made)[1]["pair"], expected, atol=1e-3, rtol=0)


@every_network
def test_every_trainable_tensor_gets_a_gradient(build, batch, method, options):
    made = build(method, perturbed=True, **options)
    sum(made.losses(*batch(made)).values()).backward()
    silent = [name for name, p in made.trained_by_losses() if p.grad is None or not p.grad.any()]
    assert not silent
    assert all(parameter.grad is None for parameter in made.backbone.model.parameters())


@every_model
def test_it_learns_a_tiny_dataset(trained, tiny_dataset, method, options):
    model = load_model(trained(method, **options))
    before = Evaluator(Model.zero_shot(model.backbone), tiny_dataset, "train").run().metrics.seen
    after = Evaluator(model, tiny_dataset, "train").run().metrics.seen
    assert before < 0.3 and after > 0.6


@every(method for method in METHODS if method != FEW_SHOT)
def test_it_predicts_the_same_after_a_save_and_a_load(build, tiny_data, tmp_path, method, options):
    made = build(method, perturbed=True, **options).eval()
    words, backbone = made.vocabulary, made.backbone
    record = Record(
        task="pairs",
        method=method,
        backbone=backbone.name,
        backbone_fingerprint=backbone.fingerprint,
        settings=made.settings,
        attributes=words.attributes,
        objects=words.objects,
        seen_pairs=tuple(sorted(words.seen)),
    )
    save_checkpoint(tmp_path, record, made.weights(), {})
    before, after = (
        Predictor(model).rank(tiny_data.parent / "red-fence-0.png", vocabulary="model")
        for model in (Model("live", made, record), load_checkpoint(tmp_path))
    )
    assert_close(after.probabilities, before.probabilities, atol=5e-3, rtol=0)
    assert before.probabilities.max() > 1.5 / len(words)


@pytest.mark.parametrize("backbone", ["tiny-siglip", "tiny-clip"])
@pytest.mark.parametrize("words", ["offsets", "soft"])
def test_a_words_offset_moves_its_own_prompts_alone(build, backbone, words):
    prompts = build("csp", backbone=backbone, words=words).prompts
    pairs = [("blue", "net"), ("red", "net"), ("red", "board")]
    before = prompts("pair", pairs)
    assert not torch.allclose(before[0], before[1], atol=1e-2)
    prompts.words["pair_attribute"].data[2] += torch.randn(48)
    moved = (prompts("pair", pairs) - before).norm(dim=-1) > 1e-4
    assert moved.tolist() == [False, True, True]


def test_models_share_the_backbone_and_leave_it_unchanged(trained, tiny_data):
    backbone, photo = load_backbone("tiny-clip"), tiny_data.parent / "red-fence-0.png"
    before = {name: tensor.clone() for name, tensor in backbone.model.state_dict().items()}
    plain = czsl_core.load(trained("csp", backbone="tiny-clip"))
    answer = plain.predict(photo)
    tuned = czsl_core.load(trained("cams", backbone="tiny-clip", epochs=1, **LORA))
    assert tuned.model.backbone is plain.model.backbone is backbone
    assert_close(backbone.model.state_dict(), before, atol=0, rtol=0)
    assert plain.predict(photo) == answer


@pytest.mark.parametrize("backbone", ["tiny-siglip", "tiny-clip"])
def test_a_model_keeps_the_image_size_that_it_trained_at(trained, tiny_data, backbone):
    model = czsl_core.load(trained("cams", backbone=backbone, image_size=16, epochs=1, **LORA))
    assert model.model.backbone.grid == (2, 2) and load_backbone(backbone).grid == (4, 4)
    assert model.predict(tiny_data.parent / "red-fence-0.png").pairs


def test_merging_lora_changes_nothing_but_the_cost(build):
    made = build("baseline", perturbed=True, backbone="tiny-clip", **LORA).eval()
    features = made.backbone.lower(torch.randn(2, 3, 32, 32), {*made.reads, POOLED})
    tuned = made(features).pooled
    assert not torch.allclose(tuned, unit(features[POOLED]), atol=1e-2)
    made.freeze()
    assert_close(made(features).pooled, tuned)


def test_on_a_frozen_tower_csp_the_baseline_and_spm_are_one_model(trained):
    folders = trained("csp"), trained("baseline"), trained("cds", branches="c")
    first, *others = (load_model(folder).method.state_dict() for folder in folders)
    for other in others:
        assert_close(other, first, atol=0, rtol=0)
