"""Each backbone's split path against its library's own encoding."""

import json
import shutil
import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.functional import normalize
from torch.testing import assert_close

from czsl_core.backbones import load_backbone
from czsl_core.backbones.base import POOLED
from czsl_core.backbones.clip import with_right_activation
from czsl_core.backbones.pretrained import Pretrained
from czsl_core.backbones.siglip import load_siglip
from czsl_core.data.examples import example_photos
from czsl_core.errors import UserError
from czsl_core.methods.prompts import make_prompts
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.methods.upper_blocks import UpperBlocks
from czsl_core.vocabulary import Vocabulary

WORDS = Vocabulary.of(["navy blue", "sliced"], ["apple", "flip flops"])
PAIRS = [("navy blue", "flip flops"), ("sliced", "apple"), ("navy blue", "apple")]


REAL = [
    pytest.param(name, marks=pytest.mark.slow) for name in (DEFAULT_BACKBONE, "ViT-B-32:openai")
]


@pytest.fixture(scope="module", params=REAL)
def real(request):
    """Ours, and its library's own functions from a photo to pixels and on to embeddings."""
    if request.param == DEFAULT_BACKBONE:
        from transformers import AutoImageProcessor, SiglipModel

        model = SiglipModel.from_pretrained(DEFAULT_BACKBONE, dtype=torch.float32)
        processor = AutoImageProcessor.from_pretrained(DEFAULT_BACKBONE, backend="pil")
        library = SimpleNamespace(
            pixels=lambda photo: processor(photo, return_tensors="pt").pixel_values[0],
            image=lambda pixels: model.vision_model(pixels).pooler_output,
            text=lambda texts: model.text_model(torch.tensor(siglip_ids(texts))).pooler_output,
        )
    else:
        model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
        library = SimpleNamespace(
            pixels=transform,
            image=model.eval().encode_image,
            text=lambda texts: model.encode_text(open_clip.tokenize(texts)),
        )
    return load_backbone(request.param, "cpu", fast=False), library


@cache
def siglip_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(DEFAULT_BACKBONE)


def siglip_ids(texts):
    return siglip_tokenizer()(texts, padding="max_length", truncation=True).input_ids


@torch.no_grad()
def test_the_split_image_tower_equals_the_librarys(real, tiny_settings):
    backbone, library = real
    photo = Image.open(example_photos()[0]).convert("RGB").resize((300, 240))
    pixels = backbone.preprocess(photo)[None]
    assert_close(pixels[0], library.pixels(photo))
    expected = library.image(pixels)
    upper = UpperBlocks(backbone, tiny_settings(lora_rank=2, lora_targets="all"), keep_tokens=True)
    upper.start_training()
    features = backbone.lower(pixels, [*upper.reads, backbone.depth, POOLED])
    tokens, pooled = upper(features)
    assert_close(features[POOLED], expected, atol=1e-4, rtol=1e-4)
    assert_close(pooled, expected, atol=1e-4, rtol=1e-4)
    assert_close(tokens[-1], features[backbone.depth], atol=1e-4, rtol=1e-4)
    assert backbone.patches(tokens[0]).shape == (
        1,
        backbone.grid[0] * backbone.grid[1],
        backbone.width,
    )


@torch.no_grad()
@pytest.mark.parametrize("words", ["soft", "offsets"])
def test_untrained_prompts_equal_the_librarys_text_encoding(real, tiny_settings, words):
    backbone, library = real
    settings = tiny_settings(words=words)
    prompts = make_prompts(backbone, WORDS, settings, learned=["pair"], soft_prefixes=["pair"])
    expected = normalize(library.text([f"a photo of {a} {o}" for a, o in PAIRS]), dim=-1)
    # Offsets start from remembered embeddings, which are float16.
    assert_close(prompts("pair", PAIRS), expected, atol=1e-5 if words == "soft" else 1e-3, rtol=0)


@pytest.mark.slow
@given(st.text("aeilnrst ÉÖßñ猫AB19-/'.,&\t", max_size=90))
def test_siglips_tokens_equal_the_librarys(text):
    assert load_backbone(DEFAULT_BACKBONE, "cpu").tokenize(text) == siglip_ids([text])[0]


@pytest.mark.slow
def test_a_first_answer_needs_no_text_tower_and_no_slow_import():
    script = (
        "import sys, czsl_core.cli, czsl_core.backbones.siglip as siglip;"
        "siglip.TextTower = None;"
        "assert not czsl_core.cli.main(['predict', sys.argv[1], '--vocabulary', 'model']);"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, example_photos()[0]]
    imported = set(subprocess.run(command, capture_output=True, check=True).stdout.split())
    slow = b"peft transformers torch._dynamo torchvision open_clip accelerate sklearn pandas gradio"
    assert b"torch" in imported and not imported.intersection(slow.split())


def test_clip_reads_only_as_much_context_as_the_prompt_needs():
    assert load_backbone("tiny-clip").prompt_ids([("a photo of", "red", "hat")]).shape == (1, 7)
    assert load_backbone("tiny-siglip").prompt_ids([("a photo of", "red", "hat")]).shape == (1, 24)


def test_clip_crops_the_centre_and_siglip_squashes():
    assert load_backbone("tiny-clip").visible_box((300, 100)) == (100, 0, 200, 100)
    assert load_backbone("tiny-siglip").visible_box((300, 100)) == (0, 0, 300, 100)
    banner = Image.new("RGB", (4000, 4), "red")
    banner.paste("blue", (1990, 0, 2010, 4))
    clip = load_backbone("tiny-clip")
    assert_close(clip.preprocess(banner), clip.preprocess(Image.new("RGB", (4, 4), "blue")))


def test_a_backbone_is_loaded_once():
    assert load_backbone("tiny-clip") is load_backbone("tiny-clip")


@pytest.fixture(scope="module")
def clip_file(tmp_path_factory):
    """An open_clip architecture of its own, with weights in a local file."""
    folder = tmp_path_factory.mktemp("clip")
    (folder / "ViT-Test.json").write_text(
        '{"embed_dim": 16, "vision_cfg": {"image_size": 32, "layers": 2, "width": 32,'
        ' "head_width": 16, "patch_size": 16}, "text_cfg": {"width": 16, "heads": 2, "layers": 1}}'
    )
    open_clip.add_model_config(folder / "ViT-Test.json")
    model = open_clip.create_model("ViT-Test")
    torch.save(model.state_dict(), folder / "weights.pt")
    return folder / "weights.pt", model.eval()


@torch.no_grad()
def test_clip_loads_from_a_local_file_and_names_no_path(clip_file):
    path, model = clip_file
    backbone, pixels = load_backbone(f"ViT-Test:{path}", "cpu"), torch.randn(2, 3, 32, 32)
    assert_close(backbone.lower(pixels, [POOLED])[POOLED], model.encode_image(pixels))
    assert backbone.name == "local:weights.pt"
    assert backbone.fingerprint != load_backbone("ViT-Test:random", "cpu").fingerprint


def test_the_activation_is_the_one_that_the_weights_were_trained_with():
    assert with_right_activation("ViT-B-32") == "ViT-B-32-quickgelu:openai"
    assert with_right_activation("ViT-L-14:openai") == "ViT-L-14-quickgelu:openai"
    for source in ("ViT-B-32:laion2b_s34b_b79k", "ViT-B-32-quickgelu", "ViT-B-32-quickgelu:random"):
        assert with_right_activation(source) == source


@torch.no_grad()
def test_a_model_trained_with_the_wrong_activation_keeps_its_backbone(clip_file, tmp_path, caplog):
    path, gelu_model = clip_file
    trained_on = load_backbone(f"ViT-Test:{path}", "cpu").fingerprint
    config = open_clip.get_model_config("ViT-Test") | {"quick_gelu": True}
    (tmp_path / "ViT-Test-quickgelu.json").write_text(json.dumps(config))
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    open_clip.add_model_config(tmp_path / "ViT-Test-quickgelu.json")
    source, pixels = f"ViT-Test:{shutil.copy(path, tmp_path)}", torch.randn(2, 3, 32, 32)

    right = load_backbone(source, "cpu")
    quick_model = open_clip.create_model("ViT-Test-quickgelu", str(path)).eval()
    assert_close(right.lower(pixels, [POOLED])[POOLED], quick_model.encode_image(pixels))
    assert right.fingerprint != trained_on and "wrong activation" not in caplog.text
    kept = load_backbone(source, "cpu", fingerprint=trained_on)
    assert_close(kept.lower(pixels, [POOLED])[POOLED], gelu_model.encode_image(pixels))
    assert "wrong activation" in caplog.text


@torch.no_grad()
@pytest.mark.parametrize(("activation", "in_processor"), [("quick_gelu", False), ("gelu", True)])
def test_clip_in_transformers_format_equals_transformers(tmp_path, activation, in_processor):
    from transformers import (
        CLIPConfig,
        CLIPImageProcessorPil,
        CLIPModel,
        CLIPProcessor,
        CLIPTokenizer,
    )

    tower = {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_act": activation}
    config = CLIPConfig(
        text_config=tower | {"hidden_size": 16, "intermediate_size": 24},
        vision_config=tower | {"hidden_size": 24, "intermediate_size": 40, "image_size": 64},
        projection_dim=8,
    )
    torch.manual_seed(0)
    model = CLIPModel(config).eval()
    for parameter in model.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    model.save_pretrained(tmp_path, max_shard_size="1MB")
    photos = CLIPImageProcessorPil(image_mean=[0, 0, 0], image_std=[0.5, 0.5, 0.5])
    (CLIPProcessor(photos, CLIPTokenizer()) if in_processor else photos).save_pretrained(tmp_path)

    backbone, pixels = load_backbone(str(tmp_path), "cpu"), torch.randn(2, 3, 64, 64)
    ids = backbone.prompt_ids([("a photo of", "red", "hat"), ("a photo of", "navy blue", "hat")])
    expected = model(input_ids=ids, pixel_values=pixels)
    assert_close(normalize(backbone.lower(pixels, [POOLED])[POOLED]), expected.image_embeds)
    text = backbone.encode_text(ids, backbone.token_embedding(ids))
    assert_close(normalize(text), expected.text_embeds)
    assert backbone.preprocess(Image.new("RGB", (90, 70), "white")).unique().tolist() == [2]

    larger = load_backbone(str(tmp_path), "cpu", image_size=96)
    pixels = larger.preprocess(Image.open(example_photos()[0]).convert("RGB"))[None]
    expected = model(input_ids=ids, pixel_values=pixels, interpolate_pos_encoding=True)
    features = larger.lower(pixels, [1, POOLED])
    assert_close(normalize(features[POOLED]), expected.image_embeds)
    assert features[1].shape[1] == larger.tokens_per_photo == 10


@torch.no_grad()
def test_siglip_2_reads_photos_and_words_as_it_was_trained_to(tmp_path, caplog):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import SiglipConfig, SiglipImageProcessorPil, SiglipModel

    tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    tower["num_hidden_layers"] = 1
    text = tower | {"vocab_size": 16, "max_position_embeddings": 8}
    model = SiglipModel(SiglipConfig(text_config=text, vision_config=tower)).eval()
    model.half().save_pretrained(tmp_path)
    pieces = ["<pad>", "<eos>", "a", "▁a", "▁photo", "red", "▁red", "hat", "▁hat"]
    tokenizer = Tokenizer(models.WordLevel({piece: id_ for id_, piece in enumerate(pieces)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<eos>"}')
    processor = SiglipImageProcessorPil(resample=Image.Resampling.BILINEAR)
    processor.save_pretrained(tmp_path)

    backbone, prompt = load_backbone(str(tmp_path), "cpu"), [("a photo", "red", "hat")]
    ids = backbone.prompt_ids(prompt)
    assert ids.tolist() == [[2, 4, 6, 8, 1, 0, 0, 0]]
    expected = model.float().text_model(ids).pooler_output
    assert_close(backbone.encode_text(ids, backbone.token_embedding(ids)), expected)

    photo = Image.open(example_photos()[0]).convert("RGB")
    assert_close(backbone.preprocess(photo), processor(photo, return_tensors="pt").pixel_values[0])

    smaller = load_backbone(str(tmp_path), "cpu", image_size=112)
    assert smaller.preprocess(photo).shape == (3, 112, 112)
    blank = backbone.embed_patches(torch.zeros(1, 3, 224, 224)).view(14, 14, -1)
    assert_close(
        smaller.embed_patches(torch.zeros(1, 3, 112, 112)).view(7, 7, -1), blank[1::2, 1::2]
    )
    assert smaller.fingerprint == backbone.fingerprint and smaller.cache_key != backbone.cache_key
    assert backbone.lower(backbone.preprocess(photo)[None], [1])[1].shape[1] == 196

    files = Pretrained(str(tmp_path))
    bicubic = load_siglip(files, "old", own_pixels=False).fingerprint
    kept = load_backbone(str(tmp_path), "cpu", fingerprint=bicubic)
    expected = processor(photo, resample=Image.Resampling.BICUBIC, return_tensors="pt")
    assert_close(kept.preprocess(photo), expected.pixel_values[0])
    assert torch.equal(kept.prompt_ids(prompt), ids) and "resized differently" in caplog.text

    unspaced = load_siglip(files, "old", own_pixels=False, space_words=False).fingerprint
    kept = load_backbone(str(tmp_path), "cpu", fingerprint=unspaced)
    assert kept.prompt_ids(prompt).tolist() == [[2, 4, 5, 7, 1, 0, 0, 0]]
    assert unspaced != backbone.fingerprint and "no spaces between words" in caplog.text


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, r"could not be downloaded or read \(it has no config.json\)"),
        ({"model_type": "bert"}, "is 'bert': use a SigLIP or CLIP model"),
        ({"model_type": "siglip"}, r"\(it has no tokenizer_config.json\)"),
    ],
)
def test_a_folder_that_is_no_backbone_is_refused(tmp_path, config, message):
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        load_backbone(str(tmp_path))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ViT-Z-99", "There is no backbone 'ViT-Z-99': use a SigLIP or CLIP repo"),
        ("ViT-B-32:missing.pt", "has no weights 'missing.pt': put a file"),
        ("convnext_base:random", "not one of open_clip's own ViTs"),
    ],
)
def test_an_unknown_backbone_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        load_backbone(source)


def test_a_size_that_is_not_whole_patches_is_refused():
    with pytest.raises(UserError, match="patches of 8 pixels"):
        load_backbone("tiny-clip", image_size=20)


def test_a_tokenizer_that_cannot_be_had_fails_before_the_weights_are_fetched(monkeypatch):
    def missing(_):
        raise ImportError("No module named 'transformers'")

    monkeypatch.setattr(open_clip, "get_tokenizer", missing)
    monkeypatch.setattr(open_clip, "create_model", None)
    with pytest.raises(UserError, match="No module named 'transformers'"):
        load_backbone("ViT-L-14-CLIPA")


def test_a_failed_download_gives_the_cause_and_the_remedy(monkeypatch):
    def offline(*_, **__):
        raise OSError("We couldn't connect. Some advice for programmers.\nMore of it")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match=r"\(We couldn't connect\): check its name") as raised:
        load_backbone("someone/siglip")
    assert "\n" not in str(raised.value)
