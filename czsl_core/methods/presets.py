"""Named sets of settings, as changes to the defaults of each method's own."""

from typing import Any

from czsl_core.errors import UserError
from czsl_core.methods import AUTO, TRAINABLE, registration, setting_fields
from czsl_core.methods.settings import Settings

_DEMO_LORA = {
    "epochs": 3,
    "blocks": 1,
    "lora_rank": 8,
    "word_lr": 1e-3,
    "word_dropout": 0.3,
    "patch_dropout": 0.5,
    "averaging": 1.0,
}
# Chosen on UT-Zappos's validation photos, where longer training only overfits. One block caches a
# third of what three do, and scores the same.
_LARGE = {"epochs": 3, "least_steps": 40, "word_lr": 3e-4, "word_dropout": 0.3, "averaging": 2.0}
_LARGE_HEADS = _LARGE | {"blocks": 1, "patch_dropout": 0.5, "dropout": 0.4}
_GENERAL = {
    "vocabulary": "broad",
    "words": "composed",
    "epochs": 6,
    "patch_dropout": 0.5,
    "averaging": 1.0,
}
_GENERAL_CAMS = {"epochs": 4, "lr": 3e-4, "dropout": 0.2, "beta": 0.3, "diversity_loss": 0.1}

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
    "temperature_steps": "absolute",
    "lora_targets": "all",
    "lora_scale": 0.1,
    "lora_dropout": 0.1,
    "class_token": True,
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
# CSP's rate is constant, so it is never halved.
_PAPER_CSP = {"epochs": 20, "batch_size": 128, "word_lr": 5e-5, "halve_every": 1_000}
# These methods are in no paper, and keep their own recipe.
_PAPER_PROBE = {"epochs": 1, "augment": "none", "words": "offsets", "fusion": "log-product"}


def _benchmark(
    lr: float, halve_every: int, blocks: int, beta: float, rank: int, csp: dict | None = None
) -> dict[str, dict]:
    """One column of the CAMS paper's Table 7, and any of CSP's settings that differ there."""
    rates = {"lr": lr, "word_lr": lr, "lora_lr": lr, "halve_every": halve_every}
    lora = {"blocks": blocks, "lora_rank": rank}
    return {
        "*": _PAPER | rates,
        "csp": _PAPER_CSP | (csp or {}),
        "baseline": lora,
        "cams": lora | {"beta": beta},
        "cds": _PAPER_CDS,
        "linear-probe": _PAPER_PROBE,
        "field-queries": _PAPER_PROBE,
    }


# Each preset has settings for every method ("*"), then for single methods.
PRESETS: dict[str, dict[str, dict]] = {
    "quick": {"*": {"least_steps": 20}},
    "demo": {"baseline": _DEMO_LORA, "cams": _DEMO_LORA | {"dropout": 0.4}},
    "large": {"csp": _LARGE, "baseline": _LARGE, "cams": _LARGE_HEADS, "cds": _LARGE_HEADS},
    "general": {"*": _GENERAL, "cams": _GENERAL_CAMS},
    "mit-states": _benchmark(lr=1e-4, halve_every=5, blocks=8, beta=0.85, rank=128),
    "ut-zappos": _benchmark(
        lr=2.5e-4,
        halve_every=1,
        blocks=9,
        beta=0.65,
        rank=64,
        csp={"word_lr": 5e-4, "word_dropout": 0.2},
    ),
    "c-gqa": _benchmark(lr=1e-4, halve_every=5, blocks=12, beta=0.85, rank=128),
}


def _needs_a_network(overrides: dict[str, Any]) -> bool:
    return bool(overrides.get("as_published")) or overrides.get("vocabulary") == "broad"


def make_settings(method: str = "cams", preset: str = "quick", **overrides: Any) -> Settings:
    """A preset's settings for one method, with any overrides. Other methods' own are ignored."""
    if method not in TRAINABLE:
        raise UserError(f"'{method}' cannot be trained: use one of {', '.join(TRAINABLE)}.")
    if preset not in PRESETS:
        raise UserError(f"There is no preset '{preset}': use one of {', '.join(PRESETS)}.")
    if method == AUTO and (preset != "quick" or _needs_a_network(overrides)):
        method = "cams"  # The other presets are recipes for a network.
    if unknown := sorted(overrides.keys() - setting_fields(method).keys()):
        raise UserError(f"There is no setting '{unknown[0]}': check its spelling.")
    values = PRESETS[preset].get("*", {}) | PRESETS[preset].get(method, {}) | overrides
    values.update(method=method, preset=preset)
    return registration(method).settings(**values)
