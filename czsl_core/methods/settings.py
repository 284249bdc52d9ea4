"""Everything that decides what a training run does. The command line's flags derive from it."""

from dataclasses import dataclass
from typing import Literal

from czsl_core.errors import UserError

DEFAULT_BACKBONE = "google/siglip-base-patch16-224"

Fusion = Literal["probability", "logit", "log-product"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A preset fills these in, and any one can be overridden."""

    method: Literal["csp", "baseline", "cams", "cds"] = "cams"
    """What to train."""
    preset: Literal["quick", "demo", "mit-states", "ut-zappos", "c-gqa"] = "quick"
    """quick and demo suit a CPU; the others are the papers' recipes, for a GPU."""
    backbone: str = DEFAULT_BACKBONE
    """A SigLIP repo or folder, or an open_clip ViT as NAME, NAME:TAG or NAME:FILE."""
    seed: int = 0
    """Seeds the weights, the order of photos and a split that has to be made."""

    epochs: int = 6
    """Passes over the training photos."""
    batch_size: int = 32
    """Photos a step, over all processes."""
    accumulation: int = 1
    """Run each process's share of a step in this many pieces, to save memory."""
    optimizer: Literal["adamw", "adam"] = "adamw"
    """adamw decouples the weight decay; the papers use adam."""
    lr: float = 1e-3
    """Learning rate of the heads."""
    word_lr: float = 3e-4
    """Learning rate of the prompts."""
    lora_lr: float = 1e-3
    """Learning rate of LoRA."""
    weight_decay: float = 0.01
    """Applies to every trained tensor but the temperature."""
    halve_every: int = 0
    """Halve the rates after this many epochs (StepLR); 0 warms up, then follows a cosine."""
    averaging: float = 0.0
    """Keep a moving average of the weights over about this many epochs; 0 is none."""
    label_smoothing: float = 0.0
    """For the cross-entropy of each branch."""
    augment: Literal["none", "flip", "full"] = "none"
    """flip caches a mirrored copy; full adds a warp and a rotation, and cannot be cached."""
    patch_dropout: float = 0.0
    """Hide this share of the patches from all that trains: it saves time, and works cached."""
    cache: bool = True
    """Keep the frozen blocks' outputs on disk."""
    precision: Precision = "auto"
    """auto is accelerate's choice if it made one, else bf16 where the hardware has it."""
    as_published: bool = False
    """Keep the epoch by closed-world AUC alone, and never fall back on the frozen backbone."""

    words: Literal["offsets", "soft"] = "offsets"
    """Learn offsets on the text tower's output, or soft prompts through the tower."""
    templates: tuple[str, ...] = ("a photo of",)
    """What a prompt starts with. With offsets, several are averaged."""
    word_dropout: float = 0.0
    """Dropout on the word embeddings."""
    hold_steps: int = 1
    """Pass the prompts through the text tower once in this many steps."""

    blocks: int = 3
    """M: the last image blocks, which take LoRA and which CAMS's latent units read."""
    lora_rank: int = 0
    """0 leaves the image tower frozen. LoRA's alpha equals its rank."""
    lora_targets: Literal["attention", "all"] = "attention"
    """The attention's four projections, or the MLP's two as well."""
    lora_dropout: float = 0.0
    """Dropout on LoRA's input."""

    branches: str = "gcao"
    """Any of g(lobal), c(omposition), a(ttribute), o(bject). CDS has cao, or c for SPM."""
    width: int = 192
    """Of the latent units or the adapters; 0 is the image tower's own."""
    residual: bool = True
    """Each branch is the pooled embedding plus a projection that starts at zero."""
    dropout: float = 0.1
    """On the latent units and on each branch's output."""
    fusion: Fusion = "log-product"
    """How the branches' scores are combined."""
    primitive_weight: float = 1.0
    """w: the weight of the attribute and object branches in log-product."""

    latents: int = 8
    """CAMS: the number of latent units."""
    heads: int = 4
    """CAMS's cross-attention heads; CDS's adapter heads."""
    space_heads: int = 4
    """CAMS: attention heads in each of the three spaces."""
    space_expansion: int = 2
    """CAMS: how many times wider than the latent units the feed-forward layers are."""
    attention_dropout: float = 0.1
    """Inside the attention layers of the heads."""
    gate: bool = True
    """CAMS: gate the cross-attention (Eq. 5)."""
    beta: float = 0.5
    """CAMS: the global branch's share against the composition branch's (Eq. 14)."""
    primitive_loss: float = 0.5
    """CAMS: the weight of the attribute and object losses (Eq. 13)."""

    specificity: Literal["learned", "diversity", "none"] = "learned"
    """CDS: the whole method, its DDS ablation, or 3branch."""
    alpha: float = 0.5
    """CDS: the composition branch's share (Eq. 14 and 17)."""

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= getattr(self, name) <= high:
                raise UserError(f"{flag(name)} is {getattr(self, name)}: use {low} to {high}.")
        if not self.branches or not set(self.branches) <= set("gcao"):
            raise UserError(f"--branches is '{self.branches}': use letters from 'gcao'.")
        if self.method == "cds" and set(self.branches) not in ({"c"}, set("cao")):
            raise UserError("CDS has three branches: use --branches cao, or c for SPM.")
        if self.lora_rank and self.method in ("csp", "cds"):
            raise UserError(f"{self.method} keeps the image tower frozen: drop --lora-rank.")
        if not self.templates or (self.words == "soft" and len(self.templates) > 1):
            raise UserError("Give one template for soft prompts, or at least one for offsets.")


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


_RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, 2**32 - 1),
    **dict.fromkeys(("epochs", "batch_size", "accumulation", "hold_steps"), (1, 100_000)),
    **dict.fromkeys(("lr", "word_lr", "lora_lr", "weight_decay", "averaging"), (0, 1_000)),
    **dict.fromkeys(("primitive_weight", "primitive_loss", "halve_every"), (0, 1_000)),
    **dict.fromkeys(("dropout", "word_dropout", "lora_dropout", "attention_dropout"), (0, 0.95)),
    **dict.fromkeys(("beta", "alpha", "label_smoothing"), (0, 1)),
    **dict.fromkeys(("blocks", "heads", "space_heads"), (1, 64)),
    "patch_dropout": (0, 0.9),
    "lora_rank": (0, 512),
    "width": (0, 2_048),
    "latents": (1, 512),
    "space_expansion": (1, 8),
}
