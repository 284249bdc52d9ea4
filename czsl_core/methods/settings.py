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
    """The training settings. A preset gives their defaults, and each one can be overridden."""

    method: str = "cams"
    """The method to train: few-shot, cams, cds, baseline, csp, linear-probe, field-queries, or one
    that another package installs. auto chooses a method that suits the data.
    """
    preset: str = "quick"
    """The named set of default settings. quick, large, demo and general suit a CPU. mit-states,
    ut-zappos and c-gqa are the papers' settings for those benchmarks.
    """
    backbone: str = DEFAULT_BACKBONE
    """The pretrained image-text model: a SigLIP or CLIP repo or folder, or an open_clip ViT given
    as NAME, NAME:TAG or NAME:FILE.
    """
    image_size: Annotated[int, Field(ge=0, le=1_024)] = 0
    """The side, in pixels, to which photos are resized. With 0, the backbone's own size is used.
    Encoding time grows with the area.
    """
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The random seed for the weights, the order of the photos, and splitting data that has no
    split.
    """
    new_pairs: Share | None = None
    """The share of future photos that you expect to show an unseen pair (one with no training
    photo). The default is 0.5, or 0 for a list of products whose attributes and objects do not
    recombine.
    """

    epochs: Count = 6
    """The number of passes over the training photos."""
    max_photos: Annotated[int, Field(ge=0)] = 0
    """Train on a sample of about this many photos, which includes every pair. 0 uses all the
    photos.
    """
    batch_size: Count = 32
    """The number of photos in each training step, summed over all processes."""
    least_steps: Annotated[int, Field(ge=0, le=1_000)] = 0
    """The minimum number of steps in an epoch. With few photos, the batch size is reduced to reach
    it.
    """
    accumulation: Count = 1
    """Gradient accumulation: split each process's batch into this many pieces, to save memory."""
    optimizer: Literal["adamw", "adam"] = "adamw"
    """The optimiser. adamw decouples the weight decay; the papers use adam."""
    lr: Weight = 1e-3
    """Learning rate of the heads."""
    word_lr: Weight = 1e-3
    """Learning rate of the prompts."""
    lora_lr: Weight = 1e-3
    """Learning rate of LoRA."""
    temperature_steps: Literal["relative", "absolute"] = "relative"
    """How a learned logit scale is updated: each step changes it either by about lr times its
    value, or by about lr.
    """
    weight_decay: Weight = 0.01
    """The weight decay, which applies to every trained tensor except the temperature."""
    halve_every: Annotated[int, Field(ge=0, le=1_000)] = 0
    """Halve the learning rates each time this many epochs have passed (StepLR). With 0, a warm-up
    is followed by a cosine schedule.
    """
    averaging: Weight = 0.0
    """Keep a moving average of the weights over about this many epochs; 0 is none."""
    label_smoothing: Share = 0.0
    """The label smoothing of each branch's cross-entropy loss."""
    augment: Literal["none", "flip", "full"] = "none"
    """The data augmentation. flip mirrors photos, and can be cached. full also warps and rotates
    them, and cannot be cached.
    """
    patch_dropout: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    """The share of image patches that are hidden from the trained layers. It saves time, and works
    with cached activations.
    """
    cache: bool = True
    """Cache the frozen blocks' outputs on disk, so that each photo passes through them only once.
    """
    precision: Precision = "auto"
    """The floating-point precision. auto uses accelerate's setting if there is one, and otherwise
    bf16 on hardware that supports it.
    """
    as_published: bool = False
    """Follow the papers' protocol, which needs a validation split and selects the epoch by
    closed-world AUC alone.
    """

    vocabulary: Literal["data", "broad"] = "data"
    """The model's vocabulary: the dataset's own attributes and objects, or the built-in vocabulary
    (broad), to which the labels are then mapped.
    """
    groups: tuple[str, ...] = ()
    """Groups of mutually exclusive attributes, as in colour=red,blue fit=loose,tight. Attributes
    from different groups can apply to the same photo.
    """
    words: Literal["offsets", "composed", "soft", "summed"] = "offsets"
    """How the text embeddings are learned: as offsets on the prompts' embeddings, as offsets on
    pair embeddings that are composed from their words, or as soft prompts. Plain sums of word
    embeddings learn nothing.
    """
    templates: tuple[str, ...] = ("a photo of",)
    """The text that each prompt starts with. With --words offsets, you can give several, and their
    embeddings are averaged.
    """
    word_dropout: Dropout = 0.0
    """Dropout on the word embeddings."""

    blocks: SmallCount = 3
    """The number of final image blocks that get LoRA and that CAMS's latent units attend to (M in
    the paper).
    """
    lora_rank: Annotated[int, Field(ge=0, le=512)] = 0
    """The rank of LoRA. With 0, the image tower stays frozen."""
    lora_scale: Weight = 1.0
    """The factor on LoRA's output, which is its alpha divided by its rank."""
    lora_targets: Literal["attention", "all"] = "attention"
    """The layers that get LoRA: the four attention projections, or the two MLP layers as well."""
    lora_dropout: Dropout = 0.0
    """Dropout on LoRA's input."""

    fusion: Fusion = "log-product"
    """How the branches' scores are combined."""
    primitive_weight: Weight = 1.0
    """The weight of the attribute and object branches when the fusion is log-product."""

    @property
    def needs_validation_split(self) -> bool:
        """Whether training needs a validation split.

        If so, one is made for data that has none. Other models are cross-validated.
        """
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
            raise UserError(
                "The built-in vocabulary has too many pairs to embed: set words to composed."
            )
        if self.words == "summed" and not isinstance(self, ClosedFormSettings):
            raise UserError(
                "Summed words have no weights to train: use a closed-form method, such as few-shot."
            )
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
                "few-shot supports only the dataset's own vocabulary and the fusion that adds "
                "logits: use the quick preset."
            )


@checked
class LinearProbeSettings(ClosedFormSettings):
    inverse_penalty: Annotated[float, Field(gt=0, le=1e6)] = 100.0
    """linear-probe: the inverse regularisation strength (scikit-learn's C). A larger value fits the
    training photos more closely.
    """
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
                "field-queries supports only the dataset's own vocabulary and its default fusion: "
                "use the quick preset."
            )


@checked
class HeadSettings(Settings):
    """For a method whose branches are attention heads on the image tower."""

    word_lr: Weight = 3e-4
    """Learning rate of the prompts."""
    averaging: Weight = 2.0
    """Keep a moving average of the weights over about this many epochs; 0 is none."""
    branches: str = "gcao"
    """The branches to use, as letters: g (global), c (composition), a (attribute) and o (object).
    CDS takes cao, or c for its SPM ablation.
    """
    width: Annotated[int, Field(ge=0, le=2_048)] = 192
    """The width of the latent units or the adapters. With 0, it is the image tower's width."""
    heads: SmallCount = 4
    """The number of heads in CAMS's cross-attention, or in each of CDS's adapters."""
    residual: bool = True
    """Make each branch the pooled image embedding plus a learned projection that starts at zero."""
    dropout: Dropout = 0.1
    """The dropout rate on the latent units and on each branch's output."""
    attention_dropout: Dropout = 0.1
    """The dropout rate inside the attention layers of the heads."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.branches or not set(self.branches) <= set("gcao"):
            raise UserError(f"The setting branches is '{self.branches}': use letters from 'gcao'.")


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")
