"""CLIP in transformers' format, converted to open_clip's so that one class serves both."""

import re
from dataclasses import asdict
from typing import Any

import open_clip
import torch
from open_clip.transform import PreprocessCfg
from torch import Tensor

from czsl_core.backbones.clip import Clip
from czsl_core.backbones.pretrained import Pretrained
from czsl_core.errors import UserError

# What config.json may leave out.
_TEXT_DEFAULTS = {"num_attention_heads": 8, "hidden_act": "quick_gelu"}
_VISION_DEFAULTS = {"num_attention_heads": 12, "hidden_act": "quick_gelu"}
_VOCABULARY = 49_408
_RENAMES = (
    (r"^vision_model\.embeddings\.class_embedding", "visual.class_embedding"),
    (r"^vision_model\.embeddings\.patch_embedding", "visual.conv1"),
    (r"^vision_model\.", "visual."),
    (r"^text_model\.", ""),
    (r"embeddings\.position_embedding\.weight", "positional_embedding"),
    (r"embeddings\.token_embedding", "token_embedding"),
    (r"encoder\.layers", "transformer.resblocks"),
    (r"pre_layrnorm", "ln_pre"),
    (r"post_layernorm", "ln_post"),
    (r"final_layer_norm", "ln_final"),
    (r"layer_norm(\d)", r"ln_\1"),
    (r"self_attn", "attn"),
    (r"fc1", "c_fc"),
    (r"fc2", "c_proj"),
)


def load_transformers_clip(files: Pretrained, name: str) -> Clip:
    """The same weights have the same fingerprint in either format."""
    weights = _open_clip_weights(files.tensors())
    text = _TEXT_DEFAULTS | files.config.get("text_config", {})
    vision = _VISION_DEFAULTS | files.config.get("vision_config", {})
    activations = {text["hidden_act"], vision["hidden_act"]}
    if activations not in ({"quick_gelu"}, {"gelu"}):
        raise UserError(f"'{name}' has an activation other than CLIP's GELU or QuickGELU.")
    if len(weights["token_embedding.weight"]) != _VOCABULARY:
        raise UserError(f"'{name}' does not use CLIP's own tokenizer, so it cannot be used.")
    config = _open_clip_config(weights, text["num_attention_heads"], vision["num_attention_heads"])
    config["quick_gelu"] = activations == {"quick_gelu"}
    with torch.random.fork_rng(devices=[]):
        model = open_clip.CLIP(**config)
    model.load_state_dict(weights)
    given = files.image_processor()
    preprocessing = PreprocessCfg(
        model.visual.image_size, mean=tuple(given["image_mean"]), std=tuple(given["image_std"])
    )
    model.visual.preprocess_cfg = asdict(preprocessing)
    tokenizer = open_clip.SimpleTokenizer(context_length=model.context_length)
    return Clip(name, model, tokenizer, _architecture(config))


def _open_clip_weights(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {
        "visual.proj": tensors.pop("visual_projection.weight").T,
        "text_projection": tensors.pop("text_projection.weight").T,
    }
    for name, tensor in tensors.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{role}_proj")) for role in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    return weights


def _open_clip_config(
    weights: dict[str, Tensor], text_heads: int, vision_heads: int
) -> dict[str, Any]:
    """The sizes are read from the tensors' shapes."""

    def tower(prefix: str) -> dict[str, Any]:
        hidden, width = weights[f"{prefix}transformer.resblocks.0.mlp.c_fc.weight"].shape
        blocks = [n for n in weights if n.startswith(f"{prefix}transformer") and "ln_1.bias" in n]
        # open_clip rounds width * ratio down, so the ratio errs upwards.
        return {"width": width, "layers": len(blocks), "mlp_ratio": (hidden + 0.01) / width}

    vision, patch = tower("visual."), weights["visual.conv1.weight"].shape[-1]
    side = round((len(weights["visual.positional_embedding"]) - 1) ** 0.5)
    vision |= {"image_size": side * patch, "patch_size": patch}
    vision["head_width"] = vision["width"] // vision_heads
    text = tower("") | {"heads": text_heads, "context_length": len(weights["positional_embedding"])}
    return {"embed_dim": weights["visual.proj"].shape[1], "vision_cfg": vision, "text_cfg": text}


def _architecture(config: dict[str, Any]) -> str:
    """open_clip's name for the architecture, which is part of the fingerprint."""
    vision = config["vision_cfg"]
    size = {768: "B", 1_024: "L", 1_280: "H", 1_408: "g", 1_664: "bigG"}.get(vision["width"], "X")
    resolution = "" if vision["image_size"] == 224 else f"-{vision['image_size']}"
    activation = "-quickgelu" if config["quick_gelu"] else ""
    return f"ViT-{size}-{vision['patch_size']}{resolution}{activation}"
