"""What a checkpoint's config.json says. Reading it needs no torch."""

import hashlib
import json
import math
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from czsl_core.data.wording import some_of
from czsl_core.errors import UserError
from czsl_core.methods import FEW_SHOT, StoredSettings, registration
from czsl_core.models.adaptation import Adaptation
from czsl_core.models.answers import FirstAnswers, Tally
from czsl_core.models.field_figures import FieldJudge, FieldTally, field_sentences
from czsl_core.models.protocol import Protocol
from czsl_core.older_formats.upgrade import Blend, upgrade_record
from czsl_core.vocabulary import Pair, Vocabulary, plain_word

FORMAT_VERSION = 4
CONFIG_FILE = "config.json"
CARD_FILE = "README.md"
RUN_FOLDER = "run"
LOCAL_BACKBONE_FILE = f"{RUN_FOLDER}/backbone.json"
FILE_SUFFIXES = dict.fromkeys(("weights", "text", "statistics"), "safetensors") | {"photos": "json"}
FILE_PATTERNS = {role: f"{role}-{'[0-9a-f]' * 8}.{end}" for role, end in FILE_SUFFIXES.items()}
"""A file is named by its role and the start of its digest."""

TaskName = Literal["pairs", "fields", "general"]
FilterKind = Literal["none", "known", "similarity", "specificity", "plausibility", "frequency"]
Figures = dict[str, float | None]
Share = Annotated[float, Field(ge=0, le=1)]
BALANCED = 0.5
_MIN_SHARE = 1e-6


@dataclass(frozen=True)
class ConfidenceThresholds:
    """A prediction is not confident if its best pair or its best object scores below these."""

    pair: FiniteFloat = 0.0
    object: FiniteFloat = 0.0
    new_pair: FiniteFloat | None = None
    """The threshold that replaces `pair` when the top-1 pair is unseen."""

    def of_pair(self, *, seen: bool) -> float:
        return self.pair if seen or self.new_pair is None else self.new_pair


@dataclass(frozen=True)
class AddedPair:
    """A pair whose photos were added after the model's weights were trained."""

    pair: Pair
    radius: Annotated[FiniteFloat, Field(gt=0)]
    """The pair can be predicted for a photo up to this squared distance from its mean."""
    is_new: bool
    """The weights were trained on no photo of it."""


@dataclass(frozen=True)
class Calibration:
    """What is fitted on held-out photos. docs/methods.md has the formula that these go into."""

    temperature: Annotated[FiniteFloat, Field(gt=0)] = 1.0
    bias: FiniteFloat = 0.0
    """The bias on the unseen pairs' logits when half of the photos show an unseen pair."""
    new_pairs: Share = BALANCED
    """The share of the photos that are expected to show an unseen pair."""
    branch_weights: dict[str, FiniteFloat] = field(default_factory=dict)
    """A factor for any of the method's terms."""
    thresholds: ConfidenceThresholds | None = None
    field_thresholds: dict[str, FiniteFloat] = field(default_factory=dict)
    """The confidence threshold above which each field is filled."""
    other_value_thresholds: dict[str, FiniteFloat] = field(default_factory=dict)
    """For each field whose cells may hold several values, the threshold of further values."""
    headline_field: str = ""
    """If it is set, the best pair takes its attribute from this field."""
    max_distance: FiniteFloat | None = None
    """A photo further than this from every seen pair's mean is out of distribution."""
    max_new_pair_distance: FiniteFloat | None = None
    """The distance that applies when the top-1 pair is unseen, as its photos lie further off."""
    ood_distance_factor: FiniteFloat = 1.3
    """Within this multiple of that distance, `auto` keeps the model's own vocabulary, even if the
    backbone does not recognise its objects.
    """
    prior_weight: Annotated[FiniteFloat, Field(ge=0)] = 0.0
    """The weight of the prior over the built-in pairs."""
    zero_shot_weight: Share | None = None
    """If it is set, the model's words with no training photo keep zero-shot's probability, and
    zero-shot's logits have this weight among the other objects."""
    focus_weight: Share = 0.0
    """The weight of the object-focused embedding in choosing an object's colour or material."""
    min_object_margin: float = 0.0
    """The margin by which competing objects must stay within their allowances for `auto` to use the
    model's own vocabulary.
    """
    object_allowances: dict[str, FiniteFloat] = field(default_factory=dict)
    """The built-in objects that beat the model's own on its own photos, and by how many logits."""

    @property
    def unseen_offset(self) -> float:
        """The logits added to each unseen pair. By Bayes' rule, the share adds its log-odds."""
        share = min(max(self.new_pairs, _MIN_SHARE), 1 - _MIN_SHARE)
        return self.bias / self.temperature + math.log(share / (1 - share))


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
    task: TaskName
    method: str
    backbone: str
    backbone_fingerprint: str
    settings: StoredSettings
    protocol: Protocol = Protocol.VALIDATION
    finished: bool = True
    """False for an epoch's checkpoint, which is not yet calibrated."""
    attributes: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    seen_pairs: tuple[Pair, ...] = ()
    groups: dict[str, str] = field(default_factory=dict)
    """Each attribute's group, if the attributes have groups."""
    object_field: str = ""
    """The column of objects, if the model was trained from a column a field."""
    dataset: str = ""
    training_photos: int = 0
    epoch: int = 0
    validation: dict[str, Figures] = field(default_factory=dict)
    """Unfiltered figures under "closed", "open", "zero-shot closed" and "zero-shot open"."""
    held_out: Tally | None = None
    """How `predict` did on validation photos, in cross-validation, or on added photos."""
    first_answers: FirstAnswers | None = None
    """The held-out top-1 accuracy, separately for photos of seen pairs and of unseen pairs."""
    fields: dict[str, FieldTally] = field(default_factory=dict)
    """The held-out accuracy, coverage and precision of each field."""
    auto: dict[str, float | None] = field(default_factory=dict)
    """If training chose the method, each contender's held-out accuracy; None if untried."""
    started_from: str = ""
    """The name of the model that photos were added to, to make this one."""
    added_pairs: tuple[AddedPair, ...] = ()
    added_attributes: tuple[str, ...] = ()
    added_objects: tuple[str, ...] = ()
    """The words that came with added photos, and that the weights were never trained on."""
    added_values: dict[str, tuple[str, ...]] | None = None
    """In place of those three, a catalogue has the values that were added to each field."""
    added_combinations: tuple[Pair, ...] = ()
    """Its seen pairs that only added photos showed."""
    calibration: Calibration = field(default_factory=Calibration)
    statistics_embedding: Literal["tower", "frozen"] = "tower"
    """Whether the statistics describe the model's own image tower or the frozen one."""
    blend: Blend | None = None
    mean_prediction: tuple[tuple[Pair, Share], ...] = ()
    """Each pair's mean probability on training photos. Only `adapt` reads it."""
    adaptation: Adaptation | None = None
    """What `adapt` estimated. Everything else here describes the model before that."""
    filters: dict[FilterKind, FilterRecord] = field(default_factory=dict)
    filter: FilterKind = "none"
    """The one that `predict` applies to the model's own words."""
    files: dict[str, StoredFile] = field(default_factory=dict)

    @property
    def vocabulary(self) -> Vocabulary:
        words = Vocabulary(self.attributes, self.objects, frozenset(self.seen_pairs))
        return words.with_groups(self.groups)

    @property
    def version(self) -> str:
        """A digest that changes whenever the weights or the calibration do."""
        return hashlib.sha256(self.to_json()).hexdigest()[:12]

    @property
    def field_judge(self) -> FieldJudge:
        return FieldJudge(self.groups, self.object_field)

    @property
    def column_flags(self) -> list[str]:
        """The flags that name a catalogue's columns, as they were in training."""
        if not self.object_field:
            return []
        names = (self.calibration.headline_field, *sorted(self.groups.values()))
        fields = ",".join(dict.fromkeys(filter(None, names)))
        return ["--attribute-column", fields, "--object-column", self.object_field]

    @property
    def answers_from_statistics(self) -> bool:
        has_classifier = self.method == FEW_SHOT or self.statistics_embedding == "frozen"
        return has_classifier or bool(self.added_pairs or self.added_values)

    def summary(self) -> list[str]:
        """How the model did on photos that it had not trained on, in plain sentences."""
        if not self.finished:
            return [f"Training stopped early: this is epoch {self.epoch}, and is not calibrated."]
        said = [*field_sentences(self.fields)]
        if self.added_values is not None:
            return [*said, *self._added_to_fields(self.added_values)]
        if self.fields:
            said.append("These figures are from photos that were held out of training.")
        elif self.first_answers:
            said += self.first_answers.sentences("held-out photo")
        elif self.held_out:
            photos = "held-out new photo" if self.started_from else "held-out photo"
            said += self.held_out.sentences(photos)
        if said and self.protocol is Protocol.CROSS_VALIDATION and not self.started_from:
            said.append(f"The final model was then trained on all {self.training_photos:,} photos.")
        if self.blend:
            said.append(str(self.blend))
        if self.adaptation:
            said.append(
                f"{self.adaptation} The held-out figures were measured before this adaptation."
            )
        return said + self._choice()

    def _added_to_fields(self, added: dict[str, tuple[str, ...]]) -> list[str]:
        values = [f"'{plain_word(word, name)}' to {name}" for name in added for word in added[name]]
        sources = self.dataset.split(" + ")
        command = ["czsl", "train", "--data", *sources, *self.column_flags, "--out", "DIR"]
        return [
            *([f"Added {some_of(values)}."] if values else []),
            *(["The figures are from new photos that were held out."] if self.fields else []),
            "Without the old photos, a new value is learned only roughly, and the new photos do "
            f"not improve the earlier values. To learn from them fully, run: {shlex.join(command)}",
        ]

    def _choice(self) -> list[str]:
        said = []
        for other, accuracy in self.auto.items():
            if accuracy is None and other != self.method:
                said.append(f"auto chose {self.method}: there are too few photos to try {other}.")
            elif other != self.method:
                said.append(
                    f"auto chose {self.method}, which scored {self.auto[self.method]:.1%} on "
                    f"held-out photos, over {other} with {accuracy:.1%}."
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
        record = TypeAdapter(Record).validate_python(upgrade_record(content))
        words = Vocabulary.of(record.attributes, record.objects, record.seen_pairs)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise damaged(folder, f"{CONFIG_FILE} has a bad or missing '{where}'") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(folder, f"{CONFIG_FILE} has a bad or missing part") from error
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
