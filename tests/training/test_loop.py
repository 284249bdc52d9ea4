"""The steps of an epoch: accumulation, held prompts, averaging and augmentation."""

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from czsl_core.backbones import load_backbone
from czsl_core.backbones.activations import Activations, View
from czsl_core.backbones.augment import drop_patches, warp
from czsl_core.backbones.base import POOLED

SOFT_LORA = {"words": "soft", "lora_rank": 2}


def gradients_of_an_epoch(loop):
    """What each step hands the optimiser. Adam would hide a wrong scale, so it never runs."""
    found, optimization = [], loop.optimization

    def record(_):
        parameters = optimization.parameters.items()
        found.append({name: p.grad.clone() for name, p in parameters if p.grad is not None})
        optimization.optimizer.zero_grad()

    optimization.step = record
    loop.run_epoch(0, lambda *_: None)
    return found


@pytest.mark.parametrize(("method", "options"), [("cams", SOFT_LORA), ("cds", {})])
def test_accumulation_gives_the_whole_batchs_gradient(loop, method, options):
    whole, pieces = (
        gradients_of_an_epoch(
            loop(method, batch_size=25, accumulation=n, residual=False, **options)
        )
        for n in (1, 4)
    )
    assert len(whole) == 3
    assert_close(pieces, whole, atol=1e-4, rtol=1e-4)


def test_an_epoch_shows_each_photo_once_in_a_new_order(loop):
    made, seen = loop("csp", batch_size=25), []
    made.method.observe = lambda photos, _: seen.extend(photos.tolist())
    for epoch in range(2):
        made.run_epoch(epoch, lambda *_: None)
    assert sorted(seen[:60]) == sorted(seen[60:]) == list(range(60))
    assert seen[:60] != seen[60:]


def test_each_rate_moves_its_own_tensors_and_no_frozen_one_moves(loop):
    for rate, prefixes in {
        "word_lr": {"prompts"},
        "lora_lr": {"tower"},
        "lr": {"log_scale", "latents", "cross_attention", "spaces"},
    }.items():
        rates = {"lr": 0.0, "word_lr": 0.0, "lora_lr": 0.0, rate: 0.01}
        made = loop("cams", batch_size=30, **SOFT_LORA, **rates)
        before = {name: tensor.clone() for name, tensor in made.method.state_dict().items()}
        made.run_epoch(0, lambda *_: None)
        moved = {n for n, t in made.method.state_dict().items() if not torch.equal(t, before[n])}
        assert moved == {name for name in made.method.weights() if name.split(".")[0] in prefixes}


def test_averaged_weights_trail_the_trained_ones_and_are_put_back(loop):
    made, path = loop("csp", averaging=0.4), []
    words = made.method.prompts.words["pair_object"]
    made.run_epoch(0, lambda *_: path.append(words.detach().clone()))
    expected = path[1]
    for weights, share in zip(path[2:], (2 / 3, 1 / 2, 1 / 2), strict=True):
        expected = (1 - share) * expected + share * weights
    with made.optimization.averaged():
        assert_close(words.detach(), expected)
    assert torch.equal(words, path[-1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
@pytest.mark.parametrize(("method", "options"), [("cams", SOFT_LORA), ("cds", {})])
def test_mixed_precision_trains(loop, method, options, dtype):
    made = loop(method, dtype, batch_size=10, **options)
    first, _, last = (made.run_epoch(epoch, lambda *_: None) for epoch in range(3))
    assert last < 0.8 * first


def test_bfloat16_gives_lora_and_soft_prompts_the_gradients_of_float32(loop):
    exact, rounded = (
        gradients_of_an_epoch(loop("cams", dtype, batch_size=60, residual=False, **SOFT_LORA))[0]
        for dtype in (torch.float32, torch.bfloat16)
    )
    for part in ("tower", "prompts"):
        names = [name for name in exact if name.startswith(part)]
        wanted, found = (torch.cat([g[name].flatten() for name in names]) for g in (exact, rounded))
        assert (found - wanted).norm() < 0.1 * wanted.norm()


def test_patch_dropout_keeps_the_class_token_and_the_same_patches_at_every_depth():
    numbered = torch.arange(17.0).expand(3, 17)[..., None]
    features = {2: numbered, 3: numbered + 100, POOLED: torch.ones(3, 48)}
    kept = drop_patches(features, load_backbone("tiny-clip"), 0.5)
    assert kept[2].shape == (3, 9, 1) and not kept[2][:, 0].any()
    assert all(len(row.unique()) == 9 for row in kept[2])
    assert torch.equal(kept[3], kept[2] + 100) and kept[POOLED] is features[POOLED]


def test_a_warp_depends_on_its_seed_alone():
    pixels, black = torch.rand(3, 32, 32).expand(3, -1, -1, -1), torch.zeros(3, 1, 1)
    first, again, other = warp(pixels, [1, 1, 2], black)
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert_close(warp(pixels[:1], [2], black)[0], other)


def test_a_warp_turns_half_the_photos_a_little_and_shrinks_the_others_too():
    """A turn of 5 degrees loses 4% of a square, and corners pulled right in leave a quarter."""
    left = warp(torch.ones(200, 3, 64, 64), range(200), torch.zeros(3, 1, 1)).mean((1, 2, 3))
    assert 0.4 < (left > 0.95).float().mean() < 0.6
    assert 0.25 < left.min() < 0.5


def test_a_warp_neither_mirrors_nor_transposes():
    pixels = torch.zeros(20, 3, 32, 32)
    pixels[..., :16, 16:] = 1
    warped = warp(pixels, range(20), torch.zeros(3, 1, 1))
    assert (warped[..., :16, 16:].sum((1, 2, 3)) > 0.3 * warped.sum((1, 2, 3))).all()
    assert not warped[..., 24:, :8].any()


def test_a_warp_leaves_black_corners_as_in_the_papers_code(tmp_path, monkeypatch):
    Image.new("RGB", (32, 32), "white").save(tmp_path / "white.png")
    backbone = load_backbone("tiny-clip", "cpu")
    monkeypatch.setattr(backbone, "lower", lambda pixels, wanted: {POOLED: pixels})
    photos = Activations(backbone, [tmp_path / "white.png"], [POOLED])
    (pixels,) = next(photos.batches([[View(0, warp_seed=2)]]))[POOLED]
    black = backbone.preprocess(Image.new("RGB", (32, 32), "black"))
    assert_close(pixels.amin((1, 2)), black[:, 0, 0])
