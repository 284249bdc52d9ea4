"""Evaluating a model on its own training photos, from the scores that its folds gave them."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from statistics import mean

import numpy as np

from czsl_core.data.dataset import Sample
from czsl_core.data.images import content_hash
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluator, World
from czsl_core.evaluation.result import Result
from czsl_core.evaluation.scored import Evaluation, answers_calibration_error, pooled_metrics
from czsl_core.methods import ZERO_SHOT
from czsl_core.metrics import Metrics
from czsl_core.models.answers import Answer
from czsl_core.models.model import Model
from czsl_core.models.photo_log import BestScores, StoredFold
from czsl_core.scoring.candidates import FilterChoice, Resolver
from czsl_core.scoring.confidence import thresholds_for
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair, Vocabulary

# So many seen and unseen pairs are kept for a photo, which leaves some under nearly any filter.
_SEEN_KEPT, _UNSEEN_KEPT = 4, 12


def store_fold(fold: Evaluator, trained: Set[Pair]) -> StoredFold:
    """`trained` are the final model's pairs."""
    words = fold.grid.vocabulary
    withheld = tuple(sorted(trained - words.seen))
    zero_shot = _best_scores(fold.zero_shot()) if len(words) <= MAX_SAVED_PAIRS else {}
    return StoredFold(words.attributes, words.objects, withheld, _best_scores(fold), zero_shot)


def _best_scores(fold: Evaluator) -> BestScores:
    ids = fold.affordable_world()
    seen = fold.grid.vocabulary.seen_mask[ids]
    closed = np.isin(ids, fold.closed_world()) & ~seen
    rows, best = (row for block in fold.among(ids).raw() for row in block), {}
    for photo, scores in zip(fold.samples, rows, strict=True):
        kept = {}
        for among, count in ((seen, _SEEN_KEPT), (~seen, _UNSEEN_KEPT), (closed, 1)):
            columns = np.flatnonzero(among)
            for column in columns[np.argsort(-scores[columns])[:count]]:
                kept[int(ids[column])] = float(f"{scores[column]:.6g}")
        best[content_hash(photo.path)] = kept
    return best


def _restored_folds(
    model: Model,
    photos: Sequence[Sample],
    world: World,
    choice: FilterChoice,
    *,
    zero_shot: bool = False,
) -> list[tuple[Evaluation, int]]:
    """Each fold that scored some of these photos, with the number of its candidates."""
    found, resolver = [], Resolver(model)
    for fold in model.photos.folds:
        words = fold.vocabulary(model.method.vocabulary.seen)
        scores = fold.zero_shot if zero_shot else fold.scores
        own = [p for p in photos if content_hash(p.path) in scores]
        if not own:
            continue
        kept = resolver.kept(words, choice) if choice.kind != "known" else words.seen_mask
        if world == "closed":
            labelled = words.with_seen(pair for photo in own for pair in photo.pairs)
            kept = kept & (words.seen_mask | labelled.seen_mask)
        rows = [scores[content_hash(photo.path)] for photo in own]
        scorer = model.untrained() if zero_shot else model
        found.append((_restore(scorer, words, kept, own, rows), int(kept.sum())))
    return found


def _restore(
    model: Model,
    words: Vocabulary,
    kept: np.ndarray,
    photos: Sequence[Sample],
    rows: Sequence[Mapping[int, float]],
) -> Evaluation:
    ids = np.array(sorted({at for row in rows for at in row if kept[at]}), dtype=np.int64)
    column_of = {at: column for column, at in enumerate(ids.tolist())}
    scores = np.full((len(rows), len(ids)), -np.inf, dtype=np.float32)
    for values, row in zip(scores, rows, strict=True):
        for at in row.keys() & column_of.keys():
            values[column_of[at]] = row[at]
    fitted = model.record.calibration
    logits = scores / fitted.temperature + fitted.unseen_lift * ~words.seen_mask[ids]
    wider = _with_words_of(words, photos)  # A corrected label may have another word.
    return Evaluation(
        wider, photos, wider.ids_of(words, ids), lambda: iter([scores]), lambda: iter([logits])
    )


def _with_words_of(words: Vocabulary, photos: Sequence[Sample]) -> Vocabulary:
    attributes, objects = zip(*(pair for photo in photos for pair in photo.pairs), strict=True)
    return Vocabulary.of(words.attributes + attributes, words.objects + objects, words.seen)


def stored_result(
    model: Model, photos: Sequence[Sample], world: World, choice: FilterChoice
) -> Result:
    """The held-out answers and the folds' scores, judged by the labels as they are now."""
    log, resolver = model.photos, Resolver(model)
    asked = resolver.resolve(choice, on_own_words=True)
    swept = FilterChoice("none") if choice == FilterChoice() else asked
    if asked == resolver.resolve(FilterChoice(), on_own_words=True):
        answers, withheld = _relabelled(log.held_out, photos), _relabelled(log.withheld, photos)
    elif log.folds:
        filtered = [*_filtered_answers(model, photos, asked)]
        answers = [answer for answer in filtered if not answer.of_new_pair]
        withheld = [answer for answer in filtered if answer.of_new_pair]
    elif asked.kind in log.filtered and not choice.has_thresholds:
        answers, withheld = _relabelled(log.filtered[asked.kind], photos), []  # type: ignore[index]
    else:
        raise UserError(
            f"{model.name} learned these photos, and kept no scores for this filter: evaluate it "
            "on other photos, or train it again."
        )
    if not answers:
        raise UserError(f"{model.name} learned these photos: evaluate it on others.")
    folds = _restored_folds(model, photos, world, swept)
    own = model.method.vocabulary
    return Result(
        **vars(_metrics(model, folds, world if swept.kind == "none" else "", answers)),
        model=model.name,
        pairs=max((count for _, count in folds), default=len(own.seen)),
        ece=answers_calibration_error(answers + withheld),
        answers=answers,
        withheld=withheld,
        vocabulary=_with_words_of(own, photos),
    )


def stored_zero_shot(model: Model, photos: Sequence[Sample], world: World) -> Metrics | None:
    """Zero-shot's figures on the same folds, if they were kept."""
    folds = _restored_folds(model, photos, world, FilterChoice("none"), zero_shot=True)
    if folds or f"{ZERO_SHOT} {world}" in model.record.validation:
        return _metrics(model, folds, f"{ZERO_SHOT} {world}", [])
    return None


def how_it_was_measured(model: Model) -> str:
    said = (
        f"{model.name} was trained on these photos, so each answer is from cross-validation: it "
        "was given before the model had seen that photo or, for new pairs, any photo of its pair."
    )
    if model.record.started_from:
        return f"{said} Answers for photos of {model.record.started_from} are that model's."
    if not model.photos.folds:
        return f"{said} The field's metrics are of a few of them, with the labels as they were."
    return said


def _relabelled(answers: Mapping[str, Answer], photos: Sequence[Sample]) -> list[Answer]:
    return [
        replace(answers[digest], labels=photo.pairs, path=photo.path)
        for photo in photos
        if (digest := content_hash(photo.path)) in answers
    ]


def _filtered_answers(
    model: Model, photos: Sequence[Sample], choice: FilterChoice
) -> Iterator[Answer]:
    limits = thresholds_for(model.method.vocabulary, model.record.calibration.thresholds, None)
    rivals = [fold for fold, _ in _restored_folds(model, photos, "open", choice, zero_shot=True)]
    zero_shot = {(a.path, a.of_new_pair): a.pair for fold in rivals for a in fold.answers}
    for fold, _ in _restored_folds(model, photos, "open", choice):
        for photo, answer in zip(fold.samples, fold.answers, strict=True):
            stored = model.photos.held_out.get(content_hash(photo.path), answer)
            familiar = stored.familiar
            least = max(limits.of_pair(seen=answer.pair in fold.vocabulary.seen), limits.object)
            yield replace(
                answer,
                sure=familiar and answer.score >= least,
                familiar=familiar,
                zero_shot=zero_shot.get((answer.path, answer.of_new_pair)),
            )


def _metrics(
    model: Model, folds: Sequence[tuple[Evaluation, int]], key: str, answers: Sequence[Answer]
) -> Metrics:
    """From the folds, else the record's figures under `key`, else what the answers alone give."""
    if folds:
        return pooled_metrics([fold for fold, _ in folds])
    if key in model.record.validation:
        return Metrics(**model.record.validation[key])  # type: ignore[arg-type]
    attributes, objects = (
        mean(any(label[at] == answer.pair[at] for label in answer.labels) for answer in answers)
        for at in (0, 1)
    )
    seen = mean(answer.is_right for answer in answers)
    return Metrics(float(seen), None, None, None, float(attributes), float(objects))
