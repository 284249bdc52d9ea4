"""Object-focused scoring, on a tiny backbone. tests/test_real_models.py has it on real photos."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import czsl_core
from czsl_core.backbones import load_backbone
from czsl_core.heatmaps import explain
from czsl_core.predictor import Predictor
from czsl_core.scoring.focus import object_directions

FIXTURES = Path(__file__).parents[1] / "fixtures"
PHOTO = FIXTURES / "format-2" / "photos" / "1-0.png"
WORDS = {"attributes": "red, blue, navy, rotten, parked", "objects": "tie, shirt"}


@pytest.fixture(scope="module")
def focused():
    return czsl_core.load("zero-shot", backbone="tiny-siglip")


@pytest.fixture(scope="module")
def plain(focused):
    return Predictor(focused.model.with_calibration(focus_weight=0.0))


@torch.no_grad()
def test_focusing_is_the_pooling_heads_attention_with_a_bias():
    backbone = load_backbone("tiny-siglip")
    tower, random = backbone.model, torch.Generator().manual_seed(0)
    tokens = torch.randn(1, backbone.tokens_per_photo, backbone.width, generator=random)
    direction = torch.randn(backbone.width, generator=random)
    embeddings, maps = backbone.focus(tokens, direction[None, None])

    head, patches = tower.head, tower.post_layernorm(tokens)[0]
    alone = torch.cat([head.attention(head.probe[0], one, one)[0] for one in patches.split(1)])
    cosines = alone @ direction
    assert_close(maps[0, 0], (cosines - cosines.mean()) / cosines.std(correction=0))
    pooled, _ = head.attention(head.probe[0], patches, patches, attn_mask=1.25 * maps[0])
    assert_close(embeddings[0], pooled + head.mlp(head.layernorm(pooled)))


def test_an_objects_colours_are_interpolated_and_keep_their_total(focused, plain):
    model, colours = focused.model, ("red", "blue", "navy")
    before, after = (each.scores(PHOTO, **WORDS).iloc[0] for each in (plain, focused))
    depth = model.backbone.depth
    tokens = focused.encode(PHOTO).features(model.backbone, [depth])[depth]
    for object_ in ("tie", "shirt"):
        names = [f"{colour} {object_}" for colour in colours]
        embedding, _ = model.backbone.focus(tokens, object_directions(model, (object_,))[None])
        text = model.frozen.prompts.table("pair", [(colour, object_) for colour in colours])
        logits = model.backbone.logit_scale * text @ embedding[0, 0] / embedding.norm()
        odds = before[names] ** 0.4 * np.exp(0.6 * logits.numpy())
        np.testing.assert_allclose(after[names], odds / odds.sum() * before[names].sum(), rtol=1e-4)
        assert not np.allclose(after[names], before[names], rtol=1e-2)
    states = [name for name in before.index if name.split()[0] not in colours]
    np.testing.assert_allclose(after[states], before[states], rtol=1e-4)


def test_only_the_four_likeliest_objects_are_focused_on(focused, plain):
    words = WORDS | {"objects": "tie, shirt, dog, bus, cup, kite, zeppelin"}
    before, after = (each.rank(PHOTO, **words) for each in (plain, focused))
    np.testing.assert_allclose(after.decisions.objects, before.decisions.objects, rtol=1e-3)
    added = after.decisions.scores.terms["focus"].view(-1, after.decisions.objects.shape[1])
    changed = added.abs().amax(0).nonzero()[:, 0]
    assert set(changed.tolist()) == set(before.decisions.objects[0].topk(4).indices.tolist())


def test_a_cached_photo_is_opened_again_only_for_other_objects(focused, monkeypatch):
    first = focused.scores([PHOTO], **WORDS)
    opened, open_ = [], focused._open
    monkeypatch.setattr(focused, "_open", lambda *args: opened.append(args[0]) or open_(*args))
    assert focused.scores([PHOTO], **WORDS).equals(first) and not opened
    other = WORDS | {"objects": "umbrella"}
    found = focused.scores([PHOTO], **other).iloc[0]
    assert opened == [PHOTO]
    assert found.max() == pytest.approx(focused.predict(PHOTO, **other).pairs[0].score, abs=1e-5)


def test_each_object_has_its_own_map(focused, plain):
    tie, shirt = (explain(focused, PHOTO, ("red", each)).focus for each in ("tie", "shirt"))
    assert tie.shape == focused.model.backbone.grid and not np.allclose(tie, shirt, atol=0.1)
    assert explain(plain, PHOTO, ("red", "tie")).focus is None


def test_a_backbone_that_does_not_pool_by_attention_has_no_focus():
    prediction = czsl_core.load("zero-shot", backbone="tiny-clip").predict(PHOTO, **WORDS)
    assert "focus" not in prediction.pairs[0].terms
