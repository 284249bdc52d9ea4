"""Each backbone's split path against its library's own encoding."""

import open_clip
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize
from torch.testing import assert_close
from transformers import AutoImageProcessor

from czsl_core.backbones import load_backbone
from czsl_core.backbones.base import POOLED
from czsl_core.data.examples import example_photos
from czsl_core.errors import UserError
from czsl_core.methods.prompts import Prompts
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.methods.upper_blocks import UpperBlocks
from czsl_core.vocabulary import Vocabulary

WORDS = Vocabulary.of(["navy blue", "sliced"], ["apple", "flip flops"])
PAIRS = [("navy blue", "flip flops"), ("sliced", "apple"), ("navy blue", "apple")]


@pytest.fixture(params=["tiny-siglip", "tiny-clip", DEFAULT_BACKBONE])
def backbone(request):
    return load_backbone(request.param, "cpu")


def library_image(backbone, pixels):
    if hasattr(backbone.model, "encode_image"):
        return backbone.model.encode_image(pixels)
    return backbone.model.vision_model(pixel_values=pixels).pooler_output


def library_text(backbone, texts):
    ids = torch.tensor([backbone.tokenize(text) for text in texts])
    if hasattr(backbone.model, "encode_text"):
        return normalize(backbone.model.encode_text(ids), dim=-1)
    return normalize(backbone.model.text_model(input_ids=ids).pooler_output, dim=-1)


@torch.no_grad()
def test_the_split_image_tower_equals_the_librarys(backbone, tiny_settings):
    side = backbone.image_size
    pixels = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    expected = library_image(backbone, pixels)
    upper = UpperBlocks(backbone, tiny_settings(lora_rank=2, lora_targets="all"), keep_tokens=True)
    features = backbone.lower(pixels, [*upper.reads, backbone.depth, POOLED])
    patches, pooled = upper(features)
    assert_close(features[POOLED], expected, atol=1e-4, rtol=1e-4)
    assert_close(pooled, expected, atol=1e-4, rtol=1e-4)
    assert_close(patches[-1], backbone.patches(features[backbone.depth]), atol=1e-4, rtol=1e-4)
    assert patches[0].shape == (1, backbone.grid[0] * backbone.grid[1], backbone.width)


@torch.no_grad()
@pytest.mark.parametrize("words", ["soft", "offsets"])
def test_untrained_prompts_equal_the_librarys_text_encoding(backbone, tiny_settings, words):
    settings = tiny_settings(words=words)
    prompts = Prompts(backbone, WORDS, settings, learned=["pair"], soft_prefixes=["pair"])
    expected = library_text(backbone, [f"a photo of {a} {o}" for a, o in PAIRS])
    # Offsets start from remembered embeddings, which are float16.
    assert_close(prompts("pair", PAIRS), expected, atol=1e-5 if words == "soft" else 1e-3, rtol=0)


def test_siglip_preprocessing_equals_the_librarys():
    photo = Image.open(example_photos()[0]).convert("RGB")
    processor = AutoImageProcessor.from_pretrained(DEFAULT_BACKBONE, backend="pil")
    expected = processor(photo, return_tensors="pt").pixel_values[0]
    assert_close(load_backbone(DEFAULT_BACKBONE, "cpu").preprocess(photo), expected)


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


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ViT-Z-99", "There is no backbone 'ViT-Z-99': use a SigLIP repo"),
        ("ViT-B-32:missing.pt", "has no weights 'missing.pt': put a file"),
        ("convnext_base:random", "not one of open_clip's own ViTs"),
    ],
)
def test_an_unknown_backbone_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        load_backbone(source)


def test_a_failed_download_gives_the_cause_and_the_remedy(monkeypatch):
    def offline(*_, **__):
        raise OSError("We couldn't connect. Some advice for programmers.\nMore of it")

    monkeypatch.setattr("transformers.AutoConfig.from_pretrained", offline)
    with pytest.raises(UserError, match=r"\(We couldn't connect\): check its name") as raised:
        load_backbone("someone/siglip")
    assert "\n" not in str(raised.value)
