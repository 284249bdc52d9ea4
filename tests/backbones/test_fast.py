"""The int8 runtime against float32."""

import copy
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import cosine_similarity
from torch.nn.functional import gelu
from torch.testing import assert_close

import czsl_core
from czsl_core.backbones import fast as fast_runtime
from czsl_core.backbones import load_backbone
from czsl_core.backbones.base import POOLED
from czsl_core.backbones.fast import OneDnnProduct, in_runtime
from czsl_core.backbones.int8 import Int8Block, quantise
from czsl_core.data.examples import example_photos
from czsl_core.data.images import load_photo
from czsl_core.heatmaps import explain
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.methods.zero_shot import ZeroShot
from czsl_core.photo import Photo, encode_together
from czsl_core.runtime import caches
from czsl_core.runtime.device import cpu_has
from czsl_core.runtime.workers import in_parallel

pytestmark = pytest.mark.skipif(not cpu_has("avx2"), reason="the int8 runtime needs x86")
REAL = [
    pytest.param(each, marks=pytest.mark.slow) for each in (DEFAULT_BACKBONE, "ViT-B-32:openai")
]


@contextmanager
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def both(source):
    return load_backbone(source, "cpu", fast=False), load_backbone(source, "cpu", fast=True)


@pytest.mark.parametrize("source", ["tiny-siglip", "tiny-clip", *REAL])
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


@pytest.mark.parametrize(("width", "is_int8"), [(48, False), (768, True)])
def test_the_default_is_int8_where_that_is_faster(monkeypatch, width, is_int8):
    backbone = load_backbone("tiny-siglip", "cpu", fast=False)
    monkeypatch.setattr(backbone, "width", width)
    assert (in_runtime(backbone, None).runtime is not None) == is_int8
    assert in_runtime(backbone, False) is backbone
    monkeypatch.setattr(fast_runtime, "cpu_has", lambda _: False)
    assert in_runtime(backbone, None) is in_runtime(backbone, True) is backbone


@pytest.mark.slow
def test_real_models_are_in_int8_with_no_flag_and_so_are_their_prompts():
    exact, fast = (load_backbone(DEFAULT_BACKBONE, "cpu", fast=each) for each in (False, None))
    pairs = [("mauve", "zeppelin"), ("dented", "tuba"), ("lot-90", "sku-900")]
    # The int8 rows are cached first, and must not be taken for the exact ones.
    found, expected = (ZeroShot.of(each).prompts.table("pair", pairs) for each in (fast, exact))
    assert cosine_similarity(found, expected).min() > 0.998 and not torch.equal(found, expected)


def test_without_vnni_no_sum_of_two_products_overflows_16_bits():
    backbone = load_backbone("tiny-siglip", "cpu")
    layers = backbone.layers_of(backbone.copy_block(0))

    def largest_sum(has_vnni):
        weights = [
            w.int() for w in quantise(layers, has_vnni=has_vnni).values() if w.dtype == torch.int8
        ]
        return 255 * max((weight[:, ::2] + weight[:, 1::2]).abs().max() for weight in weights)

    assert largest_sum(has_vnni=False) < 2**15 < largest_sum(has_vnni=True)
    tokens = torch.randn(2, 5, backbone.width, generator=torch.Generator().manual_seed(0))
    block = Int8Block(layers, quantise(layers, has_vnni=False), OneDnnProduct, torch.float32)
    assert_close(block(tokens), backbone.blocks[0](tokens), atol=0.1, rtol=0)


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "quick_gelu"])
def test_a_block_allows_for_any_gain_and_an_outlying_channel(activation):
    backbone, random = load_backbone("tiny-siglip", "cpu"), torch.Generator().manual_seed(0)
    block = copy.deepcopy(backbone.blocks[0])
    for norm in (block.layer_norm1, block.layer_norm2):
        norm.weight.copy_(torch.randn(backbone.width, generator=random))
        norm.bias.copy_(0.3 * torch.randn(backbone.width, generator=random))
        norm.weight[:2] = torch.tensor([0.0, 3.0])
    tokens = torch.randn(2, 9, backbone.width, generator=random)
    tokens[:, 0, 1] = 30
    activate = {
        "gelu": gelu,
        "gelu_tanh": partial(gelu, approximate="tanh"),
        "quick_gelu": lambda values: values * torch.sigmoid(1.702 * values),
    }[activation]
    normed = block.layer_norm1(tokens)
    expected = tokens + block.self_attn(normed, normed)
    expected = expected + block.mlp.fc2(activate(block.mlp.fc1(block.layer_norm2(expected))))

    layers = replace(backbone.layers_of(block), activation=activation)
    found = Int8Block(layers, quantise(layers, has_vnni=False), OneDnnProduct, torch.float32)(
        tokens
    )
    assert (found - expected).norm() < 0.05 * (expected - tokens).norm()


def test_converted_weights_are_stored_and_give_the_same_outputs(tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path))
    exact, fast = both("tiny-siglip")
    tokens = torch.randn(1, 16, exact.width)
    first = exact.with_runtime(fast.runtime).resume(tokens, 0, [POOLED])
    monkeypatch.setattr(fast_runtime, "quantise", None)
    assert_close(
        exact.with_runtime(fast.runtime).resume(tokens, 0, [POOLED]), first, atol=0, rtol=0
    )


@two_threads()
def test_workers_keep_the_order_and_begin_only_a_few_items_in_advance():
    begun = []

    def work(item):
        begun.append(item)
        inner = list(in_parallel(lambda _: threading.get_ident(), range(3)))
        assert inner == [threading.get_ident()] * 3 and torch.get_num_threads() == 1
        return 2 * item

    results = in_parallel(work, range(100))
    assert next(results) == 0 and len(begun) < 10
    assert list(results) == list(range(2, 200, 2)) and torch.get_num_threads() == 2


@pytest.mark.parametrize("settings", [{}, {"lora_rank": 2}])
def test_a_folder_is_encoded_once_and_gets_the_predictions_of_single_photos(
    trained, tiny_data, tmp_path, monkeypatch, settings
):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))
    model, words = czsl_core.load(trained("cams", **settings), fast=True), {"objects": "net, sock"}
    paths = [shutil.copy(path, tmp_path) for path in sorted(tiny_data.parent.glob("*.png"))[::7]]
    # With LoRA, words that the model never learned are read through blocks that are not cached.
    own = {"vocabulary": "model"} if settings else {}
    with two_threads():
        first = [prediction for _, prediction in model.predict_many(paths, **own)]
    for path, prediction in zip(paths, first, strict=True):
        assert prediction.pairs[0].score == pytest.approx(
            model.predict(path, **own).pairs[0].score, abs=1e-4
        )
    typed = model.predict(paths[0], **words).pairs[0].score
    assert next(model.predict_many(paths, **words))[1].pairs[0].score == pytest.approx(
        typed, abs=1e-4
    )

    with monkeypatch.context() as patch:
        patch.setattr("czsl_core.photo.load_photo", None)
        assert [prediction for _, prediction in model.predict_many(paths, **own)] == first
    shutil.copy(paths[-1], paths[0])
    assert next(model.predict_many(paths, **own))[1].pairs[0].name == first[-1].pairs[0].name
    assert first[0].pairs[0].name != first[-1].pairs[0].name


def test_models_never_read_one_anothers_embeddings(trained, tiny_data):
    photo = tiny_data.with_name("blue-net-1.png")
    for folder in (trained("cams"), trained("cams", seed=1)):
        for model in (czsl_core.load(folder, fast=each) for each in (False, True)):
            ((_, cached),) = model.predict_many([photo])
            assert cached.pairs[0].score == pytest.approx(
                model.predict(photo).pairs[0].score, abs=1e-6
            )


def test_a_public_visitors_photos_leave_no_embeddings(trained, tiny_data, tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path))
    model = czsl_core.load(trained("cams"), fast=True)
    with caches.only_private_writes():
        assert len(list(model.predict_many(tiny_data.parent))) == 96
    assert caches.usage("activations")[0] == 0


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
    model = czsl_core.load(trained("cams")).model
    method = model.method
    paths = [tiny_data.with_name(name) for name in ("blue-net-1.png", "red-ladder-0.png")]
    photos, batches, lower = list(map(Photo, paths)), [], method.backbone.lower
    photos[0].features(method.backbone, method.reads)
    monkeypatch.setitem(
        vars(method.backbone), "lower", lambda p, w: batches.append(len(p)) or lower(p, w)
    )
    encode_together(photos, model)
    assert batches == [1]
    for photo, path in zip(photos, paths, strict=True):
        assert_close(photo.encoding(method).branches, Photo(path).encoding(method).branches)
