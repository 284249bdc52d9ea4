"""The int8 runtime against float32."""

import numpy as np
import pytest
import torch
from czsl_core.backbones.int8_graph import int8_block
from onnx import numpy_helper
from torch import cosine_similarity
from torch.testing import assert_close

import czsl_core
from czsl_core.backbones import load_backbone
from czsl_core.backbones.base import POOLED
from czsl_core.backbones.fast import Int8Block
from czsl_core.data.examples import example_photos
from czsl_core.data.images import load_photo
from czsl_core.heatmaps import explain
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.photo import Photo, encode_together


def both(source):
    return load_backbone(source, "cpu"), load_backbone(source, "cpu", fast=True)


@pytest.mark.parametrize(
    "source", ["tiny-siglip", "tiny-clip", DEFAULT_BACKBONE, "ViT-B-32:openai"]
)
def test_embeddings_are_close_and_do_not_depend_on_the_batch(source):
    exact, fast = both(source)
    pixels = torch.stack([exact.preprocess(load_photo(path)) for path in example_photos()[:2]])
    expected, found = (backbone.lower(pixels, [POOLED])[POOLED] for backbone in (exact, fast))
    assert cosine_similarity(found, expected).min() > 0.998
    assert not torch.allclose(found, expected, atol=1e-4)

    tokens = exact.embed_patches(pixels)
    assert torch.equal(fast.resume(tokens, 0, [2])[2][1:], fast.resume(tokens[1:], 0, [2])[2])


def test_it_has_the_same_fingerprint_and_its_own_cache_entries():
    exact, fast = both("tiny-siglip")
    assert fast.fingerprint == exact.fingerprint and fast.cache_key != exact.cache_key
    assert fast is load_backbone("tiny-siglip", "cpu", fast=True)


def test_on_another_device_the_flag_changes_nothing():
    assert load_backbone("tiny-clip", "meta", fast=True) is load_backbone("tiny-clip", "meta")


def test_without_vnni_no_sum_of_two_products_overflows_16_bits():
    backbone = load_backbone("tiny-siglip", "cpu")
    layers = backbone.layers_of(backbone.copy_block(0))

    def largest_sum(has_vnni):
        constants = int8_block(layers, has_vnni=has_vnni).graph.initializer
        weights = [
            w.astype(int) for w in map(numpy_helper.to_array, constants) if w.dtype == np.int8
        ]
        return 255 * max(np.abs(weight[::2] + weight[1::2]).max() for weight in weights)

    assert largest_sum(has_vnni=False) < 2**15 < largest_sum(has_vnni=True)
    tokens = torch.randn(2, 5, backbone.width, generator=torch.Generator().manual_seed(0))
    assert_close(Int8Block(layers, False)(tokens), backbone.blocks[0](tokens), atol=0.1, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"backbone": "tiny-clip", "lora_rank": 2}])
def test_a_fast_model_gives_the_same_answer_and_heatmap(trained, tiny_data, settings):
    folder, photo = trained("cams", **settings), tiny_data.with_name("blue-net-1.png")
    exact, fast = czsl_core.load(folder), czsl_core.load(folder, fast=True)
    expected, found = (model.predict(photo, vocabulary="model").pairs[0] for model in (exact, fast))
    assert found.name == expected.name and found.score == pytest.approx(expected.score, abs=0.05)
    assert all(isinstance(block, Int8Block) for block in fast.model.method.tower.blocks or ())
    expected, found = (explain(model, photo, ("blue", "net")) for model in (exact, fast))
    assert_close(found.attention, expected.attention, atol=0.02, rtol=0)
    assert_close(found.object, expected.object, atol=0.15, rtol=0)


def test_a_batch_does_not_encode_again_what_a_photo_already_has(trained, tiny_data, monkeypatch):
    method = czsl_core.load(trained("cams")).model.method
    paths = [tiny_data.with_name(name) for name in ("blue-net-1.png", "red-ladder-0.png")]
    photos, batches, lower = list(map(Photo, paths)), [], method.backbone.lower
    photos[0].features(method.backbone, method.reads)
    monkeypatch.setitem(
        vars(method.backbone), "lower", lambda p, w: batches.append(len(p)) or lower(p, w)
    )
    encode_together(photos, method)
    assert batches == [1]
    for photo, path in zip(photos, paths, strict=True):
        assert_close(photo.encoding(method).branches, Photo(path).encoding(method).branches)
