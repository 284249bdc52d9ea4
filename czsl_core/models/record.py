"""What a checkpoint's config.json says. Reading it needs no torch."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from czsl_core.errors import UserError
from czsl_core.methods import StoredSettings, registration
from czsl_core.models.answers import Tally
from czsl_core.vocabulary import Pair, Vocabulary

FORMAT_VERSION = 2
CONFIG_FILE = "config.json"
CARD_FILE = "README.md"
RUN_FOLDER = "run"
LOCAL_BACKBONE_FILE = f"{RUN_FOLDER}/backbone.json"
FORMAT_1_SPLIT_FILE = f"{RUN_FOLDER}/split.json"
FILE_SUFFIXES = dict.fromkeys(("weights", "text", "statistics"), "safetensors") | {"photos": "json"}
FILE_PATTERNS = {role: f"{role}-{'[0-9a-f]' * 8}.{end}" for role, end in FILE_SUFFIXES.items()}
"""A file is named by its role and the start of its digest."""

FilterKind = Literal["none", "known", "similarity", "specificity", "plausibility"]
Figures = dict[str, float | None]


@dataclass(frozen=True)
class ClassifierWeights:
    """The weight of each term in the classifier's logit."""

    nearness: FiniteFloat
    zero_shot: FiniteFloat
    pair_variance: Annotated[FiniteFloat, Field(gt=0)]
    """How far a pair's mean may stray from what its attribute and its object suggest."""
    words: FiniteFloat = 0.0


@dataclass(frozen=True)
class Thresholds:
    """An answer is not sure if its best pair's or its best object's score is below these."""

    pair: FiniteFloat = 0.0
    object: FiniteFloat = 0.0


@dataclass(frozen=True)
class AddedPair:
    """A pair whose photos were added after the model's weights were trained."""

    pair: Pair
    radius: Annotated[FiniteFloat, Field(gt=0)]
    """It can win a photo up to this squared distance from its mean."""
    is_new: bool
    """The weights were trained on no photo of it."""


@dataclass(frozen=True)
class Calibration:
    """Fitted on validation. A probability is softmax((score + bias if unseen) / temperature)."""

    temperature: Annotated[FiniteFloat, Field(gt=0)] = 1.0
    bias: FiniteFloat = 0.0
    trust: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The method's share of a score. The rest is the classifier's, or else zero-shot's."""
    classifier: ClassifierWeights | None = None
    """Only a model that was trained on data with no split has one."""
    thresholds: Thresholds | None = None
    max_distance: FiniteFloat | None = None
    """A photo further than this from every trained pair's mean is unlike the training photos."""
    prior_weight: Annotated[FiniteFloat, Field(ge=0)] = 0.0
    """The weight of the prior over pairs. Only a model of the broad vocabulary has one."""
    familiar_margin: float = 0.0
    """For `auto` to use the model's words, broad objects stay this far within their leads."""
    allowed_leads: dict[str, FiniteFloat] = field(default_factory=dict)
    """The broad objects that beat the model's own on its own photos, and by how many logits."""


@dataclass(frozen=True)
class Trial:
    """One setting of a filter, and how it did on validation. None is no bound."""

    low: float | None
    high: float | None
    kept: int
    auc: float


@dataclass(frozen=True)
class FilterRecord:
    chosen: Trial
    trials: tuple[Trial, ...]


@dataclass(frozen=True)
class StoredFile:
    name: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Record:
    format_version: int = FORMAT_VERSION
    method: str
    backbone: str
    backbone_fingerprint: str
    settings: StoredSettings
    attributes: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    seen_pairs: tuple[Pair, ...] = ()
    groups: dict[str, str] = field(default_factory=dict)
    """Each attribute's group, if the attributes have groups."""
    dataset: str = ""
    training_photos: int = 0
    epoch: int = 0
    validation: dict[str, Figures] = field(default_factory=dict)
    """Unfiltered figures under "closed", "open", "zero-shot closed" and "zero-shot open"."""
    held_out: Tally | None = None
    """How `predict` did on validation photos, in cross-validation, or on added photos."""
    started_from: str = ""
    """The name of the model that photos were added to, to make this one."""
    added_pairs: tuple[AddedPair, ...] = ()
    calibration: Calibration = field(default_factory=Calibration)
    filters: dict[FilterKind, FilterRecord] = field(default_factory=dict)
    filter: FilterKind = "none"
    """The one that `predict` applies to the model's own words."""
    files: dict[str, StoredFile] = field(default_factory=dict)

    @property
    def vocabulary(self) -> Vocabulary:
        words = Vocabulary(self.attributes, self.objects, frozenset(self.seen_pairs))
        return words.with_groups(self.groups)

    def summary(self) -> list[str]:
        """How the model did on photos that it had not trained on, in plain sentences."""
        if self.held_out is None:
            return []
        said = self.held_out.sentences(
            "held-out new photo" if self.started_from else "held-out photo"
        )
        if self.calibration.classifier and not self.started_from:
            said.append(f"It then learned from all {self.training_photos:,} photos.")
        if self.calibration.classifier and not self.calibration.trust:
            said.append(
                f"A linear classifier answers, since {self.method} did not clearly improve on it."
            )
        return said

    def to_json(self) -> bytes:
        return TypeAdapter(Record).dump_json(self, indent=1) + b"\n"


def damaged(folder: Path, cause: str) -> UserError:
    return UserError(
        f"The checkpoint '{folder.name}' is damaged ({cause}): fetch it again, or retrain."
    )


def read_record(folder: Path) -> Record:
    path = folder / CONFIG_FILE
    if not path.is_file():
        raise UserError(f"'{folder}' has no {CONFIG_FILE}: give the folder that training wrote.")
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"{CONFIG_FILE} is not a czsl model's") from error
    if newer:
        raise UserError(
            f"'{folder.name}' has format version {content['format_version']}, and this release "
            f"reads up to {FORMAT_VERSION}: upgrade czsl."
        )
    if isinstance(content.get("method"), str):
        registration(content["method"])  # A method that is not installed is not damage.
    try:
        record = TypeAdapter(Record).validate_python(content)
        words = Vocabulary.of(record.attributes, record.objects, record.seen_pairs)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise damaged(folder, f"{CONFIG_FILE} has a bad or missing '{where}'") from error
    except UserError as error:
        raise damaged(folder, f"{CONFIG_FILE} has a setting or a word out of range") from error
    if record.vocabulary != words.with_groups(record.groups):
        raise damaged(folder, "its words and its seen pairs disagree")
    usable_filters = "none", "known", *record.filters
    if record.method != record.settings.method or record.filter not in usable_filters:
        raise damaged(folder, f"{CONFIG_FILE} contradicts itself")
    return record


def checkpoint_files(folder: Path) -> list[Path]:
    """What a download or an upload holds: the model, without the run's own state."""
    names = [
        CONFIG_FILE,
        CARD_FILE,
        *(Path(f.name).name for f in read_record(folder).files.values()),
    ]
    return [folder / name for name in names if (folder / name).is_file()]
