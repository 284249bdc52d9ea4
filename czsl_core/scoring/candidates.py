"""Which pairs a photo is scored against: the vocabulary and the filter.

Prediction, evaluation and the page all ask here.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch

from czsl_core.data.word_lists import read_vocabulary
from czsl_core.errors import UserError
from czsl_core.models.model import Model
from czsl_core.models.record import FilterKind
from czsl_core.prediction import VocabularyName
from czsl_core.scoring.filters import WITHOUT_THRESHOLDS, known_pairs, make_filter
from czsl_core.scoring.pair_grid import Ids, Mask, PairGrid
from czsl_core.vocabulary import Vocabulary, parse_groups, qualified_word

log = logging.getLogger(__name__)

Words = Iterable[str] | str | None


@dataclass(frozen=True)
class FilterChoice:
    kind: FilterKind | Literal["auto"] = "auto"
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("auto", *get_args(FilterKind)):
            kinds = ", ".join(get_args(FilterKind))
            raise UserError(f"There is no filter '{self.kind}': use {kinds}.")
        if self.kind in WITHOUT_THRESHOLDS and self.has_thresholds:
            raise UserError(
                f"The filter '{self.kind}' does not take a threshold.",
                hint="Use --filter similarity.",
            )

    @property
    def has_thresholds(self) -> bool:
        return self.low is not None or self.high is not None

    @property
    def needs_thresholds(self) -> bool:
        return self.kind not in ("auto", *WITHOUT_THRESHOLDS) and not self.has_thresholds


@dataclass(frozen=True, eq=False)
class Candidates:
    vocabulary_name: VocabularyName
    grid: PairGrid
    filter: FilterKind
    kept: Mask
    """Over all the grid's pair ids: what the filter left."""
    ids: Ids
    """The pairs to score: the kept ones, or their shortlist. They are in ascending order."""

    @cached_property
    def words(self) -> tuple[Ids, Ids]:
        """The attributes and the objects that are in some candidate."""
        attributes, objects = self.grid.vocabulary.indices(self.ids)
        return np.unique(attributes), np.unique(objects)

    def on_grid(self, values: torch.Tensor) -> torch.Tensor:
        """From values (B, candidates) to (B, attributes, objects), where other pairs have 0."""
        words = self.grid.vocabulary
        if len(self.ids) < len(words):
            columns = torch.tensor(self.ids).expand_as(values)
            values = values.new_zeros(len(values), len(words)).scatter(1, columns, values)
        return values.view(len(values), len(words.attributes), len(words.objects))

    @property
    def asks_for_fields(self) -> bool:
        """Whether the user gave groups, each of which is then to be answered."""
        return self.vocabulary_name == "typed" and self.grid.has_given_groups


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `Predictor.predict`."""

    vocabulary: str | Path | Vocabulary = "auto"
    """"auto", "model", "broad", a file of words or a `Vocabulary`."""
    attributes: Words = None
    objects: Words = None
    """Words to use in place of the vocabulary's."""
    groups: Iterable[str] | None = None
    """Fields to answer in place of `attributes`, each written as "colour=red,blue"."""
    filter: FilterKind | Literal["auto"] = "auto"
    """"auto" is the model's own on its own words. "known" keeps only the seen pairs."""
    low: float | None = None
    high: float | None = None
    """Thresholds to use in place of the validated ones."""
    new_pairs: float | None = None
    """The expected share of photos of unseen pairs, in place of the model's. 0 is "known"."""
    min_score: float | None = None
    """The threshold of a confident prediction, in place of the validated one."""
    exhaustive: bool | None = None
    """Embed every pair of a long list of new words, and not only a shortlist."""
    among: Candidates | None = None
    """Another model's candidates, whose words and kept pairs this one is to choose among."""

    def __post_init__(self) -> None:
        if self.new_pairs is not None and not 0 <= self.new_pairs <= 1:
            raise UserError(f"The share of unseen pairs is {self.new_pairs}: use 0 to 1.")
        if self.groups is not None and self.attributes is not None:
            raise UserError("The groups list the attributes: give one or the other.")

    @property
    def leaves_words_open(self) -> bool:
        typed = self.attributes, self.objects, self.groups
        return self.vocabulary == "auto" and all(words is None for words in typed)


class Resolver:
    """Turns requests into one model's candidates, and remembers the last few grids."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.grid = lru_cache(maxsize=8)(lambda words: PairGrid(model, words))
        self.filter = lru_cache(maxsize=8)(lambda kind, words: make_filter(kind, model, words))
        self._candidates = lru_cache(maxsize=8)(self._make_candidates)

    def choose(self, request: Request, suits_own_words: bool = True) -> Candidates:
        """The pairs that the request leaves, for a photo that suits the model's words or not."""
        if lent := request.among:
            grid = self.grid(lent.grid.vocabulary)
            return Candidates("typed", grid, lent.filter, lent.kept, np.flatnonzero(lent.kept))
        asked, record = FilterChoice(request.filter, request.low, request.high), self.model.record
        if request.new_pairs == 0:
            asked = FilterChoice("known")
        is_default = asked == FilterChoice()
        trained_for_seen = (
            is_default and request.new_pairs is None and record.settings.new_pairs == 0
        )
        keeps_own_words = suits_own_words or asked.kind == "known" or trained_for_seen
        name, words = self._words(request, keeps_own_words)
        if is_default and request.new_pairs and record.filter == "known":
            asked = FilterChoice("none")
        choice = self.resolve(asked, on_own_words=name == "model")
        return self._candidates(name, words, choice, is_default)

    def _make_candidates(
        self, name: VocabularyName, words: Vocabulary, choice: FilterChoice, is_default: bool
    ) -> Candidates:
        grid = self.grid(words)
        kept = self.kept(words, choice)
        if is_default and name == "model" and not grid.needs_no_text_tower:
            # Each added product would multiply the grid by pairs that are penalised anyway.
            kept = kept & (words.seen_mask | ~grid.has_added_word)
        return Candidates(name, grid, choice.kind, kept, np.flatnonzero(kept))  # type: ignore[arg-type]

    def threshold_filter(self, *, on_own_words: bool) -> FilterKind:
        """The filter that a threshold applies to when none is named."""
        record = self.model.record
        if on_own_words and record.adaptation:
            return "frequency"
        if not (on_own_words and record.filters):
            return "plausibility"
        return record.filter if record.filter in record.filters else next(iter(record.filters))

    def resolve(self, choice: FilterChoice, *, on_own_words: bool) -> FilterChoice:
        """The choice with a real filter in place of "auto", and its validated thresholds."""
        record = self.model.record
        if choice.kind == "auto" and choice.has_thresholds:
            choice = replace(choice, kind=self.threshold_filter(on_own_words=on_own_words))
        elif choice.kind == "auto":
            choice = replace(choice, kind=record.filter if on_own_words else "none")
        if choice.kind == "frequency" and choice.low is None:
            return replace(choice, low=1)  # It keeps every pair that any of the photos was given.
        if (stored := record.filters.get(choice.kind)) is None:  # type: ignore[arg-type]
            return choice
        low, high = stored.chosen.low, stored.chosen.high
        # An infinite bound tells a validated "keep everything" from having no threshold.
        low = choice.low if choice.low is not None else -np.inf if low is None else low
        return replace(choice, low=low, high=high if choice.high is None else choice.high)

    def kept(self, words: Vocabulary, choice: FilterChoice) -> Mask:
        """A mask of the pairs of these words that a resolved choice leaves."""
        if choice.kind == "none":
            return np.ones(len(words), dtype=bool)
        if choice.kind == "known":
            return known_pairs(self.model, words)
        filter = self.filter(choice.kind, words)
        if not choice.has_thresholds:
            choice = replace(choice, low=filter.median)
            _warn_of_default_threshold(self.model.name, choice)
        kept = filter.keep(choice.low, choice.high)
        if not kept.any():
            raise UserError("The filter keeps no pair of these words: widen it, or use no filter.")
        return kept

    def _words(self, request: Request, suits_own_words: bool) -> tuple[VocabularyName, Vocabulary]:
        """The words, with the model's seen pairs marked among them."""
        if request.groups is not None:
            group_of = self._spelled(parse_groups(request.groups, str.strip))
            request = replace(request, groups=None, attributes=tuple(group_of))
            _, words = self._words(request, suits_own_words)
            return "typed", replace(words, groups=tuple(group_of.values()))
        own, asked = self.model.method.vocabulary, request.vocabulary
        attributes, objects = request.attributes, request.objects
        if attributes is not None and objects is not None:
            return "typed", Vocabulary.of(attributes, objects, own.seen)
        if asked == "auto":
            asked = "model" if self.model.trained and suits_own_words else "broad"
        name: VocabularyName
        if asked == "model":
            if not self.model.trained:
                raise UserError(
                    "zero-shot has no vocabulary of its own: use the built-in one (broad), or "
                    "list attributes and objects."
                )
            name, words = "model", own
        elif asked == "broad":
            name, words = "broad", self._broad
        else:
            words = asked if isinstance(asked, Vocabulary) else read_vocabulary(Path(asked))
            name, words = "typed", words.with_seen(own.seen)
        if attributes is not None:
            return "typed", Vocabulary.of(attributes, words.objects, own.seen)
        if objects is not None:
            return "typed", Vocabulary.of(words.attributes, objects, own.seen)
        return name, words

    def _spelled(self, group_of: dict[str, str]) -> dict[str, str]:
        """A field's values carry its name, as in "solid (pattern)", unless the model knows all.

        The backbone reads a bare "solid" or "long" far worse. And the values of one field are then
        all scored by the model, or all by the backbone, so that they compare fairly.
        """
        known = (
            self.model.method.vocabulary if self.model.trained else self._broad
        ).attribute_index
        unknown = {name for word, name in group_of.items() if word not in known}
        return {
            qualified_word(word, name) if name in unknown else word: name
            for word, name in group_of.items()
        }

    @cached_property
    def _broad(self) -> Vocabulary:
        return self.model.broad_vocabulary.with_seen(self.model.method.vocabulary.seen)


@cache
def _warn_of_default_threshold(model: str, choice: FilterChoice) -> None:
    log.warning(
        "%s has no validated threshold for the %s filter, so the lower half of the unseen pairs is "
        "dropped, below %.3g. Give a low threshold to choose.",
        model, choice.kind, choice.low,
    )  # fmt: skip
