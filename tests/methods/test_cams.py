"""CAMS's equations, against the same sums written out in NumPy or by hand."""

import math

import numpy as np
import pytest
import torch
from scipy.special import erf, expit, softmax
from torch.testing import assert_close

from czsl_core.errors import UserError
from czsl_core.methods.cams import GatedCrossAttention


def layer_norm(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


@pytest.mark.parametrize("count", [5, 9], ids=["few patches", "few queries"])
@pytest.mark.parametrize("gated", [True, False])
def test_gated_cross_attention_is_eq_3_to_7(tiny_settings, gated, count):
    torch.manual_seed(0)
    layer = GatedCrossAttention(4, 6, tiny_settings(heads=2, gate=gated)).double()
    for parameter in layer.parameters():
        parameter.data.normal_()
    w = {name: tensor.numpy() for name, tensor in layer.state_dict().items()}
    latents, patches = torch.randn(3, 4).double(), torch.randn(count, 6).double()

    normed = layer_norm(patches.numpy(), w["patch_norm.weight"], w["patch_norm.bias"])
    q = layer_norm(latents.numpy(), w["latent_norm.weight"], w["latent_norm.bias"])
    q = q @ w["to_query.weight"].T
    keys, values = normed @ w["to_key.weight"].T, normed @ w["to_value.weight"].T
    heads = slice(0, 2), slice(2, 4)
    attention = [softmax(q[:, h] @ keys[:, h].T / math.sqrt(2), axis=1) for h in heads]
    q1 = np.hstack([weights @ values[:, h] for weights, h in zip(attention, heads, strict=True)])
    gate = np.ones_like(q1)
    if gated:
        gate = expit((q @ w["query_gate.weight"].T) * (q1 @ w["read_gate.weight"].T))
    read = latents.numpy() + (q1 * gate) @ w["to_output.weight"].T
    hidden = layer_norm(read, w["feed_forward.0.weight"], w["feed_forward.0.bias"])
    hidden = hidden @ w["feed_forward.1.weight"].T + w["feed_forward.1.bias"]
    hidden = hidden * (1 + erf(hidden / math.sqrt(2))) / 2
    result = read + hidden @ w["feed_forward.3.weight"].T + w["feed_forward.3.bias"]

    with torch.no_grad():
        found = [each[0].numpy() for each in layer(latents[None], patches[None])]
    assert_close(found, [result, np.mean(attention, axis=0), gate.mean(-1)])


def test_one_cross_attention_reads_each_of_the_last_blocks_in_turn(build):
    cams = build("cams", blocks=3, backbone="tiny-clip")
    features, calls = cams.backbone.lower(torch.randn(2, 3, 32, 32), cams.reads), []
    cams.cross_attention.register_forward_hook(lambda _, given, made: calls.append((given, made)))
    encoding = cams(features, maps=True)
    assert_close([given[1] for given, _ in calls], [features[d][:, 1:] for d in (2, 3, 4)])
    assert_close([given[0] for given, _ in calls[1:]], [made[0] for _, made in calls[:-1]])
    assert encoding.attention.shape == (2, 3, 4, 16) and encoding.gate.shape == (2, 3, 4)
    assert_close(encoding.attention.sum(-1), torch.ones(2, 3, 4))


def test_the_latent_units_can_read_the_class_token_which_the_maps_leave_out(build):
    cams = build("cams", blocks=1, backbone="tiny-clip", class_token=True)
    features = cams.backbone.lower(torch.randn(2, 3, 32, 32), cams.reads)
    _, weights, _ = cams.cross_attention(cams.latents.expand(2, -1, -1), features[4])
    assert weights.shape == (2, 4, 17)
    assert_close(cams(features, maps=True).attention[:, 0], weights[..., 1:])


def test_the_four_losses_are_eq_11_to_13(build, batch):
    cams = build("cams", perturbed=True, primitive_loss=0.25)
    encoding, tables, targets = batch(cams)
    losses = cams.losses(encoding, tables, targets)
    terms = {
        "global": ("pair", 1),
        "composition": ("pair", 1),
        "attribute": ("attribute", 0.25),
        "object": ("object", 0.25),
    }
    assert losses.keys() == terms.keys()
    for branch, (kind, weight) in terms.items():
        cosines = torch.cosine_similarity(encoding.branches[branch][:, None], tables[kind], dim=-1)
        odds = (cosines.double() * cams.log_scale.exp()).exp()
        truth = odds[range(5), targets[kind]] / odds.sum(1)
        assert losses[branch].item() == pytest.approx(-weight * truth.log().mean().item(), rel=1e-4)


# Three pairs, (a0, o0), (a0, o1) and (a1, o1), for which p(a) p(o) is 0.15, 0.60 and 0.20.
ODDS = {"global": [2, 1, 1], "composition": [1, 1, 8], "attribute": [3, 1], "object": [1, 4]}
JOINT = np.array([0.15, 0.6, 0.2])
MIXED = np.array([0.8 * math.log(2), 0, 0.2 * math.log(8)])


@pytest.mark.parametrize(
    ("fusion", "branches", "expected"),
    [
        ("probability", "gcao", [0.4 + 0.02 + 0.15, 0.2 + 0.02 + 0.6, 0.2 + 0.16 + 0.2]),
        ("logit", "gcao", MIXED + JOINT),
        ("log-product", "gcao", MIXED + 0.3 * np.log(JOINT)),
        ("probability", "ao", JOINT),
        ("probability", "gao", [0.65, 0.85, 0.45]),
        ("probability", "cao", [0.25, 0.7, 1.0]),
        ("logit", "g", np.log([2, 1, 1])),
    ],
)
def test_fusion_is_eq_14_or_one_of_its_variants(build, fusion, branches, expected):
    cams = build("cams", fusion=fusion, branches=branches, beta=0.8, primitive_weight=0.3)
    logits = {branch: torch.tensor([ODDS[branch]]).log() for branch in cams.branches}
    fused = sum(dict(cams.terms(logits, torch.tensor([0, 0, 1]), torch.tensor([0, 1, 1]))).values())
    assert fused[0].tolist() == pytest.approx(list(expected), abs=1e-6)


def test_soft_prompts_have_three_prefixes_and_share_their_words(build):
    prompts = build("cams", words="soft").prompts
    assert set(prompts.prefixes) == {"pair", "attribute", "object"}
    assert set(prompts.words) == {"attribute", "object"}


def test_the_baseline_is_the_global_branch_alone(build):
    options = {"words": "soft", "lora_rank": 2}
    baseline, ablated = build("baseline", **options), build("cams", branches="g", **options)
    assert_close(ablated.weights(), baseline.weights())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"blocks": 5}, "has only 4"), ({"heads": 3}, "heads must divide the width, 16")],
)
def test_sizes_that_do_not_fit_are_refused(build, options, message):
    with pytest.raises(UserError, match=message):
        build("cams", **options)
