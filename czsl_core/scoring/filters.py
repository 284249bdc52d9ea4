"""Which pairs of a grid stay candidates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from czsl_core.errors import UserError
from czsl_core.methods.cds import Cds
from czsl_core.models.model import Model
from czsl_core.models.record import FilterKind
from czsl_core.scoring.pair_grid import primitive_tables
from czsl_core.scoring.prior import log_prior
from czsl_core.scoring.similarity import similarity_feasibility
from czsl_core.vocabulary import Vocabulary

WITHOUT_THRESHOLDS = ("none", "known")


@dataclass(frozen=True)
class Filter:
    """`values` has each pair's feasibility, specificity or frequency, or NaN if it is unknown."""

    kind: FilterKind
    values: NDArray[np.float32]
    seen: NDArray[np.bool_]

    @property
    def median(self) -> float:
        """The median value of the pairs that a threshold can drop."""
        judged = self.values[~self.seen & ~np.isnan(self.values)]
        return float(np.median(judged)) if len(judged) else -np.inf

    def keep(self, low: float | None, high: float | None = None) -> NDArray[np.bool_]:
        """A mask over pair ids. A seen pair is never dropped, nor one with no value."""
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        if not low <= high:
            raise UserError(
                f"The low threshold ({low:g}) is above the high one ({high:g}): swap them."
            )
        return self.seen | ~((self.values < low) | (self.values > high))


def known_pairs(model: Model, vocabulary: Vocabulary) -> NDArray[np.bool_]:
    """A mask of the pairs that the model was trained on. Zero-shot takes a dataset's seen ones."""
    if model.trained:
        vocabulary = vocabulary.with_seen(model.method.vocabulary.seen)
    if not vocabulary.seen:
        raise UserError(f"'{model.name}' was trained on no pair of these words: use no filter.")
    return vocabulary.seen_mask


def available_filters(model: Model) -> tuple[FilterKind, ...]:
    """The model's filters whose thresholds are chosen on validation."""
    specific = isinstance(model.method, Cds) and model.method.specificity != "none"
    return ("similarity", "specificity") if specific else ("similarity",)


def make_filter(kind: FilterKind, model: Model, vocabulary: Vocabulary) -> Filter:
    if kind == "plausibility":
        prior = log_prior(model, vocabulary).flatten().cpu().numpy()
        return Filter(kind, prior, vocabulary.seen_mask)
    if kind == "frequency":
        return Filter(kind, _estimated_photos(model, vocabulary), vocabulary.seen_mask)
    if kind not in available_filters(model):
        raise UserError(
            f"'{model.name}' has no {kind} filter: use similarity, or a CDS model for specificity."
        )
    if kind == "specificity":
        assert isinstance(model.method, Cds)
        values = model.method.pair_specificity(vocabulary).cpu().numpy()
    else:
        values = _similarity(model, vocabulary)
    return Filter(kind, values.ravel(), vocabulary.seen_mask)


def _estimated_photos(model: Model, vocabulary: Vocabulary) -> NDArray[np.float32]:
    """Nothing was estimated for a pair with a word that is not the model's."""
    if (adaptation := model.record.adaptation) is None:
        raise UserError(
            f"'{model.name}' has no frequency filter: adapt it to some photos first.",
            hint="Run 'czsl adapt'.",
        )
    own = model.method.vocabulary
    is_own = np.isin(vocabulary.attributes, own.attributes)[:, None]
    is_own = is_own & np.isin(vocabulary.objects, own.objects)
    values = np.where(is_own.ravel(), 0, np.nan).astype(np.float32)
    listed = [each for each in adaptation.estimates if each.pair in vocabulary]
    values[vocabulary.ids(each.pair for each in listed)] = [each.photos for each in listed]
    return values


def _similarity(model: Model, vocabulary: Vocabulary) -> NDArray[np.float32]:
    # The model's seen pairs are evidence even where their words are not in this vocabulary.
    own = model.method.vocabulary
    outside = {pair for pair in own.seen if pair not in vocabulary}
    both = Vocabulary(
        tuple(dict.fromkeys(vocabulary.attributes + own.attributes)),
        tuple(dict.fromkeys(vocabulary.objects + own.objects)),
        vocabulary.seen | outside,
    )
    if not both.seen:
        raise UserError(
            "The similarity filter needs seen pairs: use a trained model, or no filter."
        )
    attributes, objects = (t.cpu().numpy() for t in primitive_tables(model.frozen, both).values())
    values = similarity_feasibility(
        attributes, objects, both.seen_mask.reshape(len(attributes), -1)
    )
    return values[: len(vocabulary.attributes), : len(vocabulary.objects)]
