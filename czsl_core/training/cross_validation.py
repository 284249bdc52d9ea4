"""Finishing a model from photos that came with no split: measure it, then fit it on them all.

The model has two parts that can answer: the trained method, and a linear classifier of the frozen
embedding, which is hard to beat with few photos. The method has by now been trained on a trial
split. It gets a share of each score only if it clearly helps there.
"""

import logging
import math
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from czsl_core.backbones.activations import Activations
from czsl_core.data.dataset import Dataset
from czsl_core.evaluation.evaluator import Evaluator, embed_photos
from czsl_core.evaluation.folds import hold_out, recombining_pairs, rows_of
from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.linear_probe import LinearProbe
from czsl_core.models.answers import Tally
from czsl_core.models.model import FROZEN, TOWER, Embeddings, Model
from czsl_core.models.photo_log import PhotoLog, StoredFigures, figures_key
from czsl_core.models.record import FilterKind, FilterRecord
from czsl_core.models.statistics import PairStatistics
from czsl_core.scoring.filters import available_filters
from czsl_core.training import held_out
from czsl_core.training.calibration import fit_familiarity
from czsl_core.training.classifier_fit import fit_classifier_weights, fit_temperature_and_bias
from czsl_core.training.growth import with_pairs
from czsl_core.vocabulary import MAX_SAVED_PAIRS

log = logging.getLogger(__name__)

# Folds are scored until this many photos are, or fewer if the method trains again for each.
_ENOUGH_PHOTOS, _ENOUGH_PHOTOS_IF_RETRAINED = 2_000, 200

Retrain = Callable[[Dataset, str], Model]
"""Trains the method afresh on a dataset's training split. The string names the work."""


def measure_and_fit(
    tried: Model,
    dataset: Dataset,
    trial: Dataset,
    folds: Sequence[Set[Path]],
    photos: Activations,
    retrain: Retrain,
) -> Model:
    """The final model, from the one that was `tried` on `trial`. `photos` has all the dataset's."""
    embeddings, pairs = embed_photos(tried, photos), dataset.pairs("train")
    whole, folds = with_pairs(tried, pairs), _enough(folds, _ENOUGH_PHOTOS)
    weights = fit_classifier_weights(whole, dataset.photos("train"), embeddings[FROZEN], folds)
    trust = float(isinstance(tried.method, LinearProbe))
    figures: dict = {}
    filters: dict = {}
    if trial.split("val"):
        evaluator = _fit(tried.with_calibration(classifier=weights), trial, embeddings)
        trust = trust or _share_of_method(evaluator)
        figures, filters = _standard_figures(evaluator.with_calibration(trust=trust))
    filter = _choose_filter(whole)
    record = replace(
        whole.record,
        training_photos=len(photos.paths),
        validation={k: v.metrics.figures() for k, v in figures.items() if "filter" not in k},
        calibration=replace(whole.record.calibration, classifier=weights, trust=trust),
        filters=filters,
        filter=filter,
    )

    def trained_on(part: Dataset, name: str) -> tuple[Model, Embeddings]:
        """A method with no share in the scores need not be trained again."""
        model = with_pairs(retrain(part, name), pairs) if trust else whole
        return replace(model, record=record), embed_photos(model, photos) if trust else embeddings

    scored = []
    for number, fold in enumerate(_enough(folds, _ENOUGH_PHOTOS_IF_RETRAINED) if trust else folds):
        part = hold_out(dataset, fold)
        model, own = trained_on(part, f"training without fold {number + 1}")
        scored.append(_fit(model, part, own))
    model, own = trained_on(dataset, "training on every photo")
    model = _with_statistics(model, dataset, own)
    photo_log = replace(PhotoLog.of(dataset), figures=figures)
    if not scored:
        log.warning("No pair has two photos, so none could be held out to measure the model.")
        return replace(model, photos=photo_log)
    return _calibrate(replace(model, photos=photo_log), scored)


def _enough(folds: Sequence[Set[Path]], photos: int) -> Sequence[Set[Path]]:
    return folds[: 1 + sum(total < photos for total in accumulate(map(len, folds)))]


def _with_statistics(model: Model, dataset: Dataset, embeddings: Embeddings) -> Model:
    """The model with all that it takes from the training photos' embeddings."""
    own, labels = rows_of(dataset, "train", embeddings), [p.pairs for p in dataset.photos("train")]
    leads, margin = fit_familiarity(model, own[TOWER])
    model = model.with_calibration(allowed_leads=leads, familiar_margin=margin)
    return replace(model, statistics=PairStatistics.of(own[FROZEN], labels))


def _fit(model: Model, dataset: Dataset, embeddings: Embeddings) -> Evaluator:
    """Fit the classifier on the training split, ready to score the validation split."""
    evaluator = Evaluator(_with_statistics(model, dataset, embeddings), dataset, "val")
    evaluator.embeddings = rows_of(dataset, "val", embeddings)
    return evaluator


def _share_of_method(evaluator: Evaluator) -> float:
    """The share that wins the most photos from the classifier, if a sign test says that it does.

    Only the trained pairs take part. Among the withheld ones too, a method that has learned
    nothing would win, merely by not yet favouring the others.
    """

    def right(trust: float) -> set[int]:
        answers = evaluator.with_calibration(trust=trust).run("closed", "known").answers
        return {at for at, (pair, _) in enumerate(answers) if pair in evaluator.samples[at].pairs}

    alone, blended = right(0.0), {trust: right(trust) for trust in (0.5, 1.0)}
    best = max(blended, key=lambda trust: len(blended[trust]))
    won, lost = len(blended[best] - alone), len(alone - blended[best])
    return best if won - lost > 2 * math.sqrt(won + lost) else 0.0


def _standard_figures(
    evaluator: Evaluator,
) -> tuple[dict[str, StoredFigures], dict[FilterKind, FilterRecord]]:
    """Every figure that `evaluate` can be asked for, and the filters' thresholds."""
    runs = {figures_key("closed"): evaluator.run("closed")}
    runs[f"{ZERO_SHOT} closed"] = evaluator.zero_shot().run("closed")
    runs |= {figures_key(w, "known"): evaluator.run(w, "known") for w in ("closed", "open")}  # type: ignore[arg-type]
    filters = {}
    if len(evaluator.grid.vocabulary) <= MAX_SAVED_PAIRS:
        runs[figures_key("open")] = wide = evaluator.run("open")
        runs[f"{ZERO_SHOT} open"] = evaluator.zero_shot().run("open")
        for kind in available_filters(evaluator.model) if wide.metrics.auc is not None else ():
            filters[kind] = wide.choose_thresholds(kind)
            record = replace(evaluator.model.record, filters=filters)
            filtered = evaluator.with_model(replace(evaluator.model, record=record))
            runs[figures_key("open", kind)] = filtered.run("open", kind)
    figures = {
        key: StoredFigures(run.metrics, run.candidate_count, run.calibration_error)
        for key, run in runs.items()
    }
    return figures, filters


def _choose_filter(model: Model) -> FilterKind:
    """`known` for a list of products, where few pairs can be withheld to show words recombining."""
    words = model.method.vocabulary
    is_list = 2 * len(recombining_pairs(words.seen)) < len(words.seen)
    return "known" if is_list or len(words) > MAX_SAVED_PAIRS else "none"


def _calibrate(model: Model, folds: list[Evaluator]) -> Model:
    """The model with the probabilities, the thresholds and the answers that the folds give."""
    words, fitted = model.method.vocabulary, dict[str, object]()

    def folds_with(**changes: object) -> list[Evaluator]:
        fitted.update(changes)
        return [fold.with_calibration(**fitted) for fold in folds]

    has_unseen = len(words.seen) < len(words) <= MAX_SAVED_PAIRS
    temperature, bias = fit_temperature_and_bias(folds, has_unseen=has_unseen)
    max_distance = held_out.fit_max_distance(folds)
    folds = folds_with(temperature=temperature, bias=bias, max_distance=max_distance)
    folds = folds_with(thresholds=held_out.fit_thresholds(folds))
    kinds: list[FilterKind] = ["none", "known", *model.record.filters]
    answers = {kind: held_out.answers_by_digest(folds, kind) for kind in kinds}
    model = model.with_calibration(**fitted)
    record = replace(model.record, held_out=Tally.of([*answers["none"].values()]))
    return replace(model, record=record, photos=replace(model.photos, answers=answers))
