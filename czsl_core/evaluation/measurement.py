"""Each model's result on the chosen photos. All the models count the same photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from czsl_core.adaptation.adapter import check_adaptable
from czsl_core.data.dataset import Sample
from czsl_core.data.images import content_hash
from czsl_core.errors import UserError
from czsl_core.evaluation import held_out
from czsl_core.evaluation.adapted import adapted_parts
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.evaluation.result import Result
from czsl_core.evaluation.scored import (
    Evaluation,
    StandardScores,
    answers_calibration_error,
    pooled_metrics,
)
from czsl_core.evaluation.selection import ChosenPhotos
from czsl_core.methods import ZERO_SHOT
from czsl_core.metrics import Metrics, World, calibration_error
from czsl_core.models.adaptation import ADAPTED_TO, TRANSDUCTIVE, AdaptedTo
from czsl_core.models.answers import Answer
from czsl_core.models.model import Model
from czsl_core.scoring.candidates import FilterChoice
from czsl_core.scoring.filters import available_filters
from czsl_core.tasks import task_of


def measure_each(
    models: Sequence[Model],
    photos: ChosenPhotos,
    world: World,
    choice: FilterChoice,
    *,
    adapt: bool = False,
) -> list[Result]:
    """Each model's result. With `adapt`, two more follow: the first model adapted to all the
    photos, and adapted to each half in turn.
    """
    # Only adaptation gives a model the frequency filter.
    own = FilterChoice("none") if adapt and choice.kind == "frequency" else choice
    first = _Measurement(models[0], photos, world, own)
    if adapt:
        first.check_adaptable()
    results = [first.result()]
    for model in models[1:]:
        own, notes = choice, []
        if _lacks_filter(model, choice):
            own = FilterChoice("none")
            notes.append(f"{model.name} has no {choice.kind} filter, and is measured with none.")
        is_zero_shot = not model.trained and model.backbone is first.model.backbone
        # The model's own predictions include zero-shot's top-1 pair, but not its fields.
        if is_zero_shot and not photos.dataset.is_catalogue:
            result = first.zero_shot_result(results[0], model.name, own)
        else:
            result = _Measurement(model, photos, world, own).result()
        results.append(replace(result, notes=(*notes, *result.notes)))
    if adapt:
        results += [first.adapted_result(results[0], to, choice) for to in ("all", "other-half")]
    return results


def _lacks_filter(model: Model, choice: FilterChoice) -> bool:
    if choice.kind == "frequency":
        return model.record.adaptation is None
    return choice.kind == "specificity" and choice.kind not in available_filters(model)


@dataclass
class _Measurement:
    """Photos that the model learned have their held-out predictions, and the rest are scored."""

    model: Model
    photos: ChosenPhotos
    world: World
    choice: FilterChoice

    def __post_init__(self) -> None:
        chosen = self.photos.dataset.photos(self.photos.split)
        learned = self.model.photos.trained_on if self.model in self.photos.stored else set()
        self.learned = [photo for photo in chosen if content_hash(photo.path) in learned]
        self.has_other_photos = len(self.learned) < len(chosen) or not chosen

    def result(self) -> Result:
        model, answers, withheld, notes = self.model, list[Answer](), list[Answer](), []
        if self.learned:
            recorded = held_out.recorded_predictions(model, self.choice)
            answers = held_out.relabelled(recorded.held_out, self.learned)
            withheld = held_out.relabelled(recorded.withheld, self._withheld_photos)
            notes.append(held_out.how_it_was_measured(model))
        scores, embeddings = self._restored_folds(), {}
        if self.has_other_photos:
            scored, fresh = _score(self._evaluator, self.world, self.choice)
            answers, scores = answers + fresh, [*scores, scored]
            notes += self._evaluator.cautions()
        if not answers:
            raise UserError(f"{model.name} was trained on these photos: evaluate it on others.")
        if self.learned:
            vocabulary = held_out.with_words_of(model.method.vocabulary, self.learned)
            if self.has_other_photos:
                vocabulary = held_out.with_words_of(vocabulary, self._evaluator.samples)
            ece = answers_calibration_error(answers + withheld)
        else:
            vocabulary, ece = scored.vocabulary, answers_calibration_error(scored.answers)
            branches = self._evaluator.embeddings
            embeddings = {name: branches[name].cpu().numpy() for name in model.method.branches}
        judge = task_of(model).field_judge(model, self.photos.dataset)
        if judged := judge.every_field(answers):
            ece = calibration_error([j.said.score for j in judged], [j.is_right for j in judged])
        return Result(
            **vars(self._metrics(scores, answers, self.world)),
            model=model.name,
            pairs=max((part.candidate_count for part in scores), default=len(vocabulary.seen)),
            ece=ece,
            answers=answers,
            withheld=withheld,
            vocabulary=vocabulary,
            notes=tuple(notes),
            judge=judge,
            embeddings=embeddings,
        )

    def check_adaptable(self) -> None:
        check_adaptable(self.model)
        if self.learned:
            raise UserError(
                f"{self.model.name} was trained on these photos, so they cannot show what "
                "adapting gains: evaluate it on others."
            )

    def adapted_result(self, result: Result, adapted_to: AdaptedTo, choice: FilterChoice) -> Result:
        """The same photos as in the model's own result, and in the same order."""
        parts = adapted_parts(self._evaluator, adapted_to)
        scored = [_score(part, self.world, choice) for part in parts.evaluators]
        scores = [each for each, _ in scored]
        answers = parts.in_order(own for _, own in scored)
        return replace(
            result,
            **vars(pooled_metrics(scores)),
            model=f"{self.model.name}, {ADAPTED_TO[adapted_to]}",
            adapted_to=adapted_to,
            pairs=max(each.candidate_count for each in scores),
            ece=answers_calibration_error([a for each in scores for a in each.answers]),
            answers=answers,
            notes=(TRANSDUCTIVE,) if adapted_to == "all" else (),
        )

    def zero_shot_result(self, result: Result, name: str, choice: FilterChoice) -> Result:
        """Zero-shot beside the model's result. It predicts among that model's candidates."""
        answers, withheld = (
            [_zero_shot_answer(answer) for answer in each]
            for each in (result.answers, result.withheld)
        )
        scores, ece = self._restored_folds(zero_shot=True), None
        if self.has_other_photos:
            scored, own = _score(self._evaluator.zero_shot(name), self.world, choice)
            scores.append(scored)
            if not self.learned:
                ece = answers_calibration_error(scored.answers)
                answers = own if result.zero_shot_accuracy is None else answers
        if result.zero_shot_accuracy is None and self.learned:
            zero_shot = self.model.untrained(name)
            return _Measurement(zero_shot, self.photos, self.world, choice).result()
        return Result(
            **vars(self._metrics(scores, answers, f"{ZERO_SHOT} {self.world}")),
            model=name,
            pairs=max((part.candidate_count for part in scores), default=result.pairs),
            ece=ece,
            answers=answers,
            withheld=withheld,
            vocabulary=result.vocabulary,
        )

    def _metrics(
        self, scores: Sequence[StandardScores], answers: Sequence[Answer], key: str
    ) -> Metrics:
        """The metrics from the scores if they cover the photos, or else those that were recorded
        under `key`, if those do.
        """
        if len(scores) > self.has_other_photos or not self.learned:
            return pooled_metrics(scores)
        is_whole = not self.has_other_photos and len(answers) == len(self.model.photos.held_out)
        if is_whole and self.choice == FilterChoice() and key in self.model.record.validation:
            return Metrics(**self.model.record.validation[key])  # type: ignore[arg-type]
        return held_out.metrics_of_predictions(answers)

    @cached_property
    def _evaluator(self) -> Evaluator:
        """The evaluator of the photos that the model was not trained on."""
        data, split = self.photos.dataset, self.photos.split
        learned = {photo.path for photo in self.learned}
        others = tuple(s for s in data.samples if s.split != split or s.path not in learned)
        return Evaluator(self.model, replace(data, samples=others), split)

    @cached_property
    def _withheld_photos(self) -> list[Sample]:
        """The photos that also count as unseen pairs.

        In a comparison, every model withheld them.
        """
        if len(stored := self.photos.stored) == 1:
            return self.learned
        common = set.intersection(*(set(model.photos.withheld) for model in stored))
        return [photo for photo in self.learned if content_hash(photo.path) in common]

    def _restored_folds(self, *, zero_shot: bool = False) -> list[StandardScores]:
        if not self.learned or self.choice.kind not in ("auto", "none", "known"):
            return []
        only_seen = self.choice.kind == "known"
        photos = self.learned, self._withheld_photos
        return list(
            held_out.restored_folds(
                self.model, *photos, self.world, only_seen=only_seen, zero_shot=zero_shot
            )
        )


def _score(
    evaluator: Evaluator, world: World, choice: FilterChoice
) -> tuple[Evaluation, list[Answer]]:
    """The standard scores, and `predict`'s predictions if the model has the data's words."""
    is_default = choice == FilterChoice()
    swept = FilterChoice("none") if is_default else evaluator.resolve(choice)
    scored = evaluator.run(world, swept.kind, swept.low, swept.high)
    if evaluator.can_predict_labels:
        asked = choice if is_default else swept
        return scored, evaluator.answers(filter=asked.kind, low=asked.low, high=asked.high)
    if not evaluator.model.trained:
        return scored, scored.answers
    both = zip(scored.answers, evaluator.zero_shot().among(scored.candidates).answers, strict=True)
    return scored, [replace(own, zero_shot=other.pair) for own, other in both]


def _zero_shot_answer(answer: Answer) -> Answer:
    pair = answer.zero_shot or answer.pair
    return replace(answer, pair=pair, zero_shot=None, sure=None, fields=None)
