"""Evaluating a model on its own training photos, from what cross-validation recorded of them."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from statistics import mean

import numpy as np

from czsl_core.data.dataset import Sample
from czsl_core.data.images import content_hash
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.evaluation.scored import StandardScores
from czsl_core.metrics import Metrics, World, best_among
from czsl_core.models.answers import Answer
from czsl_core.models.model import Model
from czsl_core.models.photo_log import BestScores, HeldOutPredictions, StoredFold
from czsl_core.scoring.candidates import FilterChoice, Resolver
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair, Vocabulary


def store_fold(fold: Evaluator, trained: Set[Pair]) -> StoredFold:
    """`trained` are the final model's seen pairs."""
    words = fold.grid.vocabulary
    withheld = tuple(sorted(trained - words.seen))
    zero_shot = _best_scores(fold.zero_shot()) if has_zero_shot_scores(fold) else {}
    return StoredFold(words.attributes, words.objects, withheld, _best_scores(fold), zero_shot)


def has_zero_shot_scores(fold: Evaluator) -> bool:
    return fold.task.is_trained_beside_zero_shot and len(fold.grid.vocabulary) <= MAX_SAVED_PAIRS


def _best_scores(fold: Evaluator) -> BestScores:
    """Each photo's best seen pair, and its best unseen pair in each world."""
    ids = fold.affordable_world()
    seen = fold.grid.vocabulary.seen_mask[ids]
    kinds = seen, ~seen, np.isin(ids, fold.closed_world()) & ~seen
    columns = [np.flatnonzero(kind) for kind in kinds if kind.any()]
    rows: list[dict[int, float]] = []
    for block in fold.among(ids).raw():
        best = [best_among(block, own) for own in columns]
        rows += (
            {int(ids[column[row]]): float(f"{score[row]:.6g}") for score, column in best}
            for row in range(len(block))
        )
    return {content_hash(photo.path): row for photo, row in zip(fold.samples, rows, strict=True)}


def recorded_predictions(model: Model, choice: FilterChoice) -> HeldOutPredictions:
    """The predictions under the chosen filter, which cannot be derived from another filter's."""
    resolver = Resolver(model)
    asked, own = (resolver.resolve(each, on_own_words=True) for each in (choice, FilterChoice()))
    if asked == own:
        return model.photos
    if asked.kind in model.photos.filtered and not choice.has_thresholds:
        return model.photos.filtered[asked.kind]  # type: ignore[index]
    raise UserError(
        f"{model.name} was trained on these photos, and its cross-validation recorded no "
        "predictions under this filter: evaluate it on other photos, or with its own filter."
    )


def relabelled(answers: Mapping[str, Answer], photos: Sequence[Sample]) -> list[Answer]:
    """The recorded predictions for these photos, to be judged by the labels as they are now."""
    return [
        replace(answers[digest], labels=photo.labels, path=photo.path)
        for photo in photos
        if (digest := content_hash(photo.path)) in answers
    ]


def restored_folds(
    model: Model,
    of_seen_pairs: Sequence[Sample],
    of_unseen_pairs: Sequence[Sample],
    world: World,
    *,
    only_seen: bool,
    zero_shot: bool = False,
) -> Iterator[StandardScores]:
    """Each fold's scores of the photos that count where it had their pair, and where it had not."""
    for fold in model.photos.folds:
        words = fold.vocabulary(model.method.vocabulary.seen)
        scores = fold.zero_shot if zero_shot else fold.scores
        photos = [photo for photo in of_seen_pairs if not words.seen.isdisjoint(photo.pairs)]
        photos += [p for p in of_unseen_pairs if p.pairs and words.seen.isdisjoint(p.pairs)]
        if not (photos := [photo for photo in photos if content_hash(photo.path) in scores]):
            continue
        kept = words.seen_mask
        if not only_seen:
            kept = kept | (world == "open") | words.with_seen(fold.withheld).seen_mask
        yield _restore(words, kept, photos, [scores[content_hash(photo.path)] for photo in photos])


def _restore(
    words: Vocabulary,
    kept: np.ndarray,
    photos: Sequence[Sample],
    rows: Sequence[Mapping[int, float]],
) -> StandardScores:
    ids = np.array(sorted({at for row in rows for at in row if kept[at]}), dtype=np.int64)
    column_of = {at: column for column, at in enumerate(ids.tolist())}
    scores = np.full((len(rows), len(ids)), -np.inf, dtype=np.float32)
    for values, row in zip(scores, rows, strict=True):
        for at in row.keys() & column_of.keys():
            values[column_of[at]] = row[at]
    wider = with_words_of(words, photos)  # A corrected label may have another word.
    restored = StandardScores(wider, photos, wider.ids_of(words, ids), lambda: iter([scores]))
    restored.candidate_count = int(kept.sum())
    return restored


def with_words_of(words: Vocabulary, photos: Sequence[Sample]) -> Vocabulary:
    attributes, objects = zip(*(pair for photo in photos for pair in photo.labels), strict=True)
    return Vocabulary.of(words.attributes + attributes, words.objects + objects, words.seen)


def metrics_of_predictions(answers: Sequence[Answer]) -> Metrics:
    """The standard metrics that need no scores, for a model that recorded no folds."""
    attributes, objects = (
        mean(any(label[at] == answer.pair[at] for label in answer.labels) for answer in answers)
        for at in (0, 1)
    )
    seen = mean(answer.is_right for answer in answers)
    return Metrics(float(seen), None, None, None, float(attributes), float(objects))


def how_it_was_measured(model: Model) -> str:
    said = (
        f"{model.name} was trained on these photos, so each prediction is from cross-validation: "
        "it "
        "was made before the model had seen that photo or, for unseen pairs, any photo of its "
        "pair. A photo can therefore count twice, once as a seen pair and once as an unseen one."
    )
    if model.record.adaptation:
        said += " The predictions were made before the model was adapted."
    if model.record.started_from:
        return (
            f"{said} For the photos of {model.record.started_from}, the predictions are that "
            "model's."
        )
    return said
