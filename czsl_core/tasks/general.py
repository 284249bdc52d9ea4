"""What is in any photo, among the built-in vocabulary? Zero-shot has this task too."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from torch import Tensor

from czsl_core.calibration.confidence import fit_confidence, fit_max_distances
from czsl_core.calibration.folds import Folds
from czsl_core.calibration.probabilities import fit_temperature
from czsl_core.data.broad_words import broad_vocabulary, broad_words
from czsl_core.data.dataset import Dataset
from czsl_core.data.wording import counted, some_of
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings
from czsl_core.models.checkpoint import as_stored
from czsl_core.models.model import Model
from czsl_core.models.record import Calibration, Record
from czsl_core.scoring import terms
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.pair_grid import PairGrid
from czsl_core.scoring.prior import general_prior, pair_prior
from czsl_core.tasks.base import PRIVATE_PHOTOS_PER_MEAN, Task
from czsl_core.vocabulary import Vocabulary

if TYPE_CHECKING:
    from czsl_core.evaluation.evaluator import Evaluator

log = logging.getLogger(__name__)

# Chosen on validation. A lower weight is less accurate on ordinary scenes, and a higher one misses
# unusual pairs.
_PRIOR_WEIGHT = 1.0
# The training photos favour a few subjects, and alone would call a kitchen a room and a kitten a
# dog. So among the trained objects, zero-shot's logits have this weight.
_ZERO_SHOT_WEIGHT = 0.4
# The model is meant for many subjects that it had no training photo of, so it rejects only the
# photos that are furthest out of distribution.
_FALSE_REJECT_RATE = 0.01


class General(Task):
    name = "general"
    # Most unseen pairs of the built-in words are so by chance, so an epoch's AUC is mostly noise.
    keeps_best_epoch = False
    worlds = ("closed",)

    def prepare(self, dataset: Dataset) -> Dataset:
        """Synonyms are respelled, and labels that the built-in vocabulary lacks are left out."""
        broad, respell = broad_vocabulary(), broad_words().respell
        samples = [
            replace(s, attribute=a, object=o) for s in dataset.samples for a, o in [respell(s.pair)]
        ]
        kept = tuple(sample for sample in samples if sample.pair in broad)
        missing = {s.attribute for s in samples} - set(broad.attributes)
        missing |= {s.object for s in samples} - set(broad.objects)
        missing.discard("")
        if missing:
            log.info(
                "Left out %s with words that the built-in vocabulary lacks: %s.",
                counted(len(samples) - len(kept), "label"),
                some_of(sorted(missing)),
            )
        return replace(dataset, samples=kept, listed_pairs={})

    def vocabulary(self, dataset: Dataset, settings: Settings) -> Vocabulary:
        return broad_vocabulary().with_seen(dataset.vocabulary.seen)

    def auto_methods(self, dataset: Dataset, shared: dict) -> list[Settings]:
        return [make_settings("cams", "general", **shared)]

    def initial_record(self, record: Record, dataset: Dataset) -> Record:
        calibration = replace(
            record.calibration, prior_weight=_PRIOR_WEIGHT, zero_shot_weight=_ZERO_SHOT_WEIGHT
        )
        return replace(super().initial_record(record, dataset), calibration=calibration)

    def min_photos_per_mean(self, settings: Settings) -> int:
        return PRIVATE_PHOTOS_PER_MEAN

    def after_fit(self, model: Model, embeddings: Tensor) -> Model:
        weights = model.weights | as_stored(general_prior(model.backbone))
        return replace(model, weights=weights).with_focus()

    def after_adding(self, model: Model, embeddings: Tensor) -> Model:
        return model

    def folds(
        self, dataset: Dataset, settings: Settings, validation: "Evaluator | None"
    ) -> Iterator[Dataset]:
        """The data is always given a validation split, so none is needed."""
        return iter(())

    def calibrate(self, model: Model, folds: Folds) -> Model:
        """The prior does what a bias and a filter would, and it is over all the model's words."""
        model = fit_temperature(model, [fold.in_own_vocabulary() for fold in folds])
        model = fit_max_distances(model, folds, _FALSE_REJECT_RATE, unseen_apart=False)
        return fit_confidence(model, folds)

    def log_prior(self, grid: PairGrid) -> Tensor | None:
        """The model's own attributes have one too, even after more were added to them."""
        is_own = grid.vocabulary.attributes == grid.model.method.vocabulary.attributes
        return pair_prior(grid) if is_own else super().log_prior(grid)

    def learned_terms(
        self, pairs: EmbeddedPairs, calibration: Calibration, prior: Tensor | None
    ) -> Iterator[terms.Term]:
        yield from super().learned_terms(pairs, calibration, prior)
        if prior is not None:
            offset = calibration.prior_weight * prior[pairs.tensor(pairs.learned_ids)]
            yield terms.Offset(terms.PRIOR, offset)

    def own_objects(self, model: Model) -> tuple[str, ...]:
        return ()
