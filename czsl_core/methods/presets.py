"""Bundles of settings, as changes to the defaults of `Settings`."""

from typing import Any

from czsl_core.errors import UserError
from czsl_core.methods.settings import Settings

_QUICK: dict[str, dict] = {
    # Words that are all that trains need a higher rate than words beside heads or LoRA.
    "csp": {"word_lr": 1e-3},
    "baseline": {"word_lr": 1e-3},
    "cams": {"averaging": 2.0},
    "cds": {"epochs": 8, "averaging": 2.0, "width": 64, "heads": 2, "attention_dropout": 0.0},
}
_DEMO_LORA = {"epochs": 5, "lora_rank": 8, "lora_targets": "all", "patch_dropout": 0.5}

_PAPER = {
    "backbone": "ViT-L-14-quickgelu:openai",
    "as_published": True,
    "epochs": 15,
    "batch_size": 64,
    "optimizer": "adam",
    "weight_decay": 1e-5,
    "averaging": 0.0,
    "label_smoothing": 0.0,
    "augment": "full",
    "patch_dropout": 0.0,
    "cache": False,
    "words": "soft",
    "templates": ("a photo of",),
    "word_dropout": 0.3,
    "width": 0,
    "residual": False,
    "dropout": 0.5,
    "fusion": "logit",
    "latents": 32,
    "heads": 16,
    "space_heads": 8,
    "space_expansion": 4,
    "attention_dropout": 0.1,
    "primitive_loss": 0.5,
}
# The CDS paper gives no learning rate, alpha or epochs: it borrows CAMS's schedule.
_PAPER_CDS = {"fusion": "probability", "alpha": 0.5, "dropout": 0.0, "word_dropout": 0.0}


def _benchmark(lr: float, halve_every: int, blocks: int, beta: float, rank: int) -> dict[str, dict]:
    """One column of the CAMS paper's Table 7."""
    rates = {"lr": lr, "word_lr": lr, "lora_lr": lr, "halve_every": halve_every}
    lora = {"blocks": blocks, "lora_rank": rank, "lora_dropout": 0.1, "lora_targets": "attention"}
    return {
        "*": _PAPER | rates,
        "baseline": lora,
        "cams": lora | {"beta": beta},
        "cds": _PAPER_CDS,
    }


# Each preset has settings for every method ("*"), then for single methods.
PRESETS: dict[str, dict[str, dict]] = {
    "quick": _QUICK,
    "demo": _QUICK | {"baseline": _DEMO_LORA, "cams": _DEMO_LORA | {"latents": 16}},
    "mit-states": _benchmark(lr=1e-4, halve_every=5, blocks=8, beta=0.85, rank=128),
    "ut-zappos": _benchmark(lr=2.5e-4, halve_every=1, blocks=9, beta=0.65, rank=64),
    "c-gqa": _benchmark(lr=1e-4, halve_every=5, blocks=12, beta=0.85, rank=128),
}

_METHOD_DEFAULTS: dict[str, dict] = {
    "csp": {},
    "baseline": {},
    "cams": {},
    "cds": {"branches": "cao"},
}


def make_settings(method: str = "cams", preset: str = "quick", **overrides: Any) -> Settings:
    """A preset's settings for one method, with any overrides."""
    if method not in _METHOD_DEFAULTS:
        raise UserError(f"'{method}' cannot be trained: use one of {', '.join(_METHOD_DEFAULTS)}.")
    if preset not in PRESETS:
        raise UserError(f"There is no preset '{preset}': use one of {', '.join(PRESETS)}.")
    bundle = PRESETS[preset]
    values = _METHOD_DEFAULTS[method] | bundle.get("*", {}) | bundle.get(method, {}) | overrides
    values.update(method=method, preset=preset)
    return Settings(**values)
