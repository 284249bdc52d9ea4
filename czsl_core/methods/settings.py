"""The settings that every method has. A method with more of them subclasses `Settings`."""

from typing import Annotated, Any, Literal, dataclass_transform

from pydantic import ConfigDict, Field, ValidationError, model_validator
from pydantic.dataclasses import dataclass

from czsl_core.errors import UserError

DEFAULT_BACKBONE = "google/siglip-base-patch16-224"

Fusion = Literal["probability", "logit", "log-product"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]

Count = Annotated[int, Field(ge=1, le=100_000)]
SmallCount = Annotated[int, Field(ge=1, le=64)]
Weight = Annotated[float, Field(ge=0, le=1_000)]
Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, le=0.95)]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def checked(cls: Any) -> Any:
    """Make a class of settings a frozen dataclass whose values are checked as it is built."""
    return dataclass(cls, frozen=True, kw_only=True, config=ConfigDict(allow_inf_nan=False))


@checked
class Settings:
    """A preset fills these in, and any one can be overridden."""

    method: str = "cams"
    """auto, few-shot, cams, cds, baseline, csp, linear-probe, field-queries, or one you install."""
    preset: str = "quick"
    """quick, large, demo or general on a CPU; or a paper's: mit-states, ut-zappos or c-gqa."""
    backbone: str = DEFAULT_BACKBONE
    """A SigLIP repo or folder, or an open_clip ViT as NAME, NAME:TAG or NAME:FILE."""
    image_size: Annotated[int, Field(ge=0, le=1_024)] = 0
    """Read photos at this many pixels a side; 0 is the backbone's own. Time follows the area."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the weights, the order of photos and a split that has to be made."""
    new_pairs: Share | None = None
    """The share of photos that will show a pair with no training photo. By default it is half,
    and none for a list of products whose words do not recombine."""

    epochs: Count = 6
    """Passes over the training photos."""
    max_photos: Annotated[int, Field(ge=0)] = 0
    """Train on a sample of about this many photos, with some of every pair; 0 is all."""
    batch_size: Count = 32
    """Photos a step, over all processes."""
    least_steps: Annotated[int, Field(ge=0, le=1_000)] = 0
    """With few photos, batches shrink until an epoch has this many steps."""
    accumulation: Count = 1
    """Run each process's share of a step in this many pieces, to save memory."""
    optimizer: Literal["adamw", "adam"] = "adamw"
    """adamw decouples the weight decay; the papers use adam."""
    lr: Weight = 1e-3
    """Learning rate of the heads."""
    word_lr: Weight = 1e-3
    """Learning rate of the prompts."""
    lora_lr: Weight = 1e-3
    """Learning rate of LoRA."""
    temperature_steps: Literal["relative", "absolute"] = "relative"
    """Whether a step changes a learned logit scale by about lr times itself, or by about lr."""
    weight_decay: Weight = 0.01
    """Applies to every trained tensor but the temperature."""
    halve_every: Annotated[int, Field(ge=0, le=1_000)] = 0
    """Halve the rates after this many epochs (StepLR); 0 warms up, then follows a cosine."""
    averaging: Weight = 0.0
    """Keep a moving average of the weights over about this many epochs; 0 is none."""
    label_smoothing: Share = 0.0
    """For the cross-entropy of each branch."""
    augment: Literal["none", "flip", "full"] = "none"
    """flip caches a mirrored copy; full adds a warp and a rotation, and cannot be cached."""
    patch_dropout: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    """Hide this share of the patches from all that trains: it saves time, and works cached."""
    cache: bool = True
    """Keep the frozen blocks' outputs on disk."""
    precision: Precision = "auto"
    """auto is accelerate's choice if it made one, else bf16 where the hardware has it."""
    as_published: bool = False
    """The papers' protocol: need a split, and keep the epoch by closed-world AUC alone."""

    vocabulary: Literal["data", "broad"] = "data"
    """The model's words: the data's own, or the broad ones, to which the labels are respelled."""
    groups: tuple[str, ...] = ()
    """Attributes that exclude only each other, as in colour=red,blue fit=loose,tight."""
    words: Literal["offsets", "composed", "soft", "summed"] = "offsets"
    """Offsets on text embeddings or on composed pairs, soft prompts, or plain sums of words."""
    templates: tuple[str, ...] = ("a photo of",)
    """What a prompt starts with. With offsets, several are averaged."""
    word_dropout: Dropout = 0.0
    """Dropout on the word embeddings."""

    blocks: SmallCount = 3
    """M: the last image blocks, which take LoRA and which CAMS's latent units read."""
    lora_rank: Annotated[int, Field(ge=0, le=512)] = 0
    """0 leaves the image tower frozen."""
    lora_scale: Weight = 1.0
    """Multiplies LoRA's output: its alpha over its rank."""
    lora_targets: Literal["attention", "all"] = "attention"
    """The attention's four projections, or the MLP's two as well."""
    lora_dropout: Dropout = 0.0
    """Dropout on LoRA's input."""

    fusion: Fusion = "log-product"
    """How the branches' scores are combined."""
    primitive_weight: Weight = 1.0
    """w: the weight of the attribute and object branches in log-product."""

    @property
    def needs_validation_split(self) -> bool:
        """If so, data with none has one made for it. Other models are cross-validated."""
        return self.as_published or self.vocabulary == "broad"

    @model_validator(mode="wrap")
    @classmethod
    def _name_the_fault(cls, values: Any, check: Any) -> Any:
        try:
            return check(values)
        except ValidationError as error:
            fault = error.errors()[0]
            name = fault["loc"][0] if fault["loc"] else "list"
            raise UserError(f"The setting {name} is {fault['input']!r}. {fault['msg']}.") from None

    def __post_init__(self) -> None:
        if not self.templates or (self.words == "soft" and len(self.templates) > 1):
            raise UserError("Give one template for soft prompts, or at least one for offsets.")
        if self.vocabulary == "broad" and self.words != "composed":
            raise UserError("The broad vocabulary has too many pairs to embed: use composed words.")
        if self.words == "summed" and not isinstance(self, ClosedFormSettings):
            raise UserError("Summed words learn nothing: use a closed-form method.")
        if self.words == "composed" and self.templates != Settings.templates:
            raise UserError("Composed words take only the default template.")
        if wrong := [group for group in self.groups if not all(group.partition("="))]:
            raise UserError(f"The group '{wrong[0]}' must be written as NAME=WORD,WORD.")


@checked
class FrozenTowerSettings(Settings):
    """For a method that leaves the image tower as it is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lora_rank:
            raise UserError(
                f"{self.method} keeps the image tower frozen, so it takes no LoRA.",
                hint="Drop --lora-rank.",
            )


@checked
class ClosedFormSettings(FrozenTowerSettings):
    epochs: Count = 1
    """One pass is enough, since the method is solved exactly."""


@checked
class FewShotSettings(ClosedFormSettings):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vocabulary == "broad" or self.fusion != "log-product":
            raise UserError(
                "few-shot knows only the data's words, and adds logits: use it on the quick preset."
            )


@checked
class LinearProbeSettings(ClosedFormSettings):
    inverse_penalty: Annotated[float, Field(gt=0, le=1e6)] = 100.0
    """linear-probe: scikit-learn's C. Larger fits the training photos more closely."""
    zero_shot_weight: Weight = 0.5
    """linear-probe: the weight of zero-shot's logit."""


@checked
class FieldQueriesSettings(ClosedFormSettings):
    query_photos: Count = 1_000
    """field-queries: learn the queries on at most this many photos, whose patches are cached."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vocabulary == "broad" or self.fusion != "log-product":
            raise UserError(
                "field-queries knows only the data's words, and multiplies their probabilities: "
                "use it on the quick preset."
            )


@checked
class HeadSettings(Settings):
    """For a method whose branches are attention heads on the image tower."""

    word_lr: Weight = 3e-4
    """Learning rate of the prompts."""
    averaging: Weight = 2.0
    """Keep a moving average of the weights over about this many epochs; 0 is none."""
    branches: str = "gcao"
    """Any of g(lobal), c(omposition), a(ttribute), o(bject). CDS has cao, or c for SPM."""
    width: Annotated[int, Field(ge=0, le=2_048)] = 192
    """Of the latent units or the adapters; 0 is the image tower's own."""
    heads: SmallCount = 4
    """CAMS's cross-attention heads; CDS's adapter heads."""
    residual: bool = True
    """Each branch is the pooled embedding plus a projection that starts at zero."""
    dropout: Dropout = 0.1
    """On the latent units and on each branch's output."""
    attention_dropout: Dropout = 0.1
    """Inside the attention layers of the heads."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.branches or not set(self.branches) <= set("gcao"):
            raise UserError(f"The setting branches is '{self.branches}': use letters from 'gcao'.")


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")
