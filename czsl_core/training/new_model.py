"""Training a new model, or several of which `--method auto` keeps the best."""

import logging
from collections.abc import Set
from functools import partial

import torch

from czsl_core.backbones import load_backbone
from czsl_core.calibration.folds import with_inference_settings
from czsl_core.data.dataset import Dataset
from czsl_core.errors import UserError
from czsl_core.evaluation.adapted import ready_to_adapt
from czsl_core.evaluation.evaluator import Evaluator, cached_activations
from czsl_core.methods import AUTO
from czsl_core.methods.settings import LinearProbeSettings, Settings
from czsl_core.models.model import Model
from czsl_core.models.photo_log import PhotoLog
from czsl_core.models.protocol import Protocol, choose_protocol
from czsl_core.scoring.pair_grid import PairGrid, check_words_fit
from czsl_core.tasks import choose_task
from czsl_core.training.auto import choose, contenders
from czsl_core.training.cross_validation import cross_validate, with_figures
from czsl_core.training.fitting import fit, model_vocabulary, untrained_model
from czsl_core.training.labels import with_shown_photos
from czsl_core.training.run import Run
from czsl_core.training.tuning import TRIED, tune_probe
from czsl_core.vocabulary import Pair

log = logging.getLogger(__name__)

MAX_TRAINED_PAIRS = 50_000


def check_pair_limit(pairs: Set[Pair]) -> None:
    if len(pairs) > MAX_TRAINED_PAIRS:
        raise UserError(
            f"{len(pairs):,} pairs with photos is past the limit of {MAX_TRAINED_PAIRS:,}: train "
            "a model for each part of the catalogue."
        )


class NewModel:
    def __init__(
        self, dataset: Dataset, settings: Settings, *, fast: bool | None, fingerprint: str | None
    ) -> None:
        """`fingerprint` is that of the backbone on which a resumed run's epochs were trained."""
        self.task, self.settings = choose_task(dataset, settings), settings
        self.dataset = with_shown_photos(self.task.prepare(dataset), settings)
        self.protocol = choose_protocol(self.dataset, settings)
        if len({pair for sample in self.dataset.split("train") for pair in sample.pairs}) < 2:
            raise UserError(
                f"'{dataset.name}' has training photos of fewer than two pairs: add more."
            )
        check_pair_limit(self.dataset.pairs("train"))
        self.backbone = load_backbone(
            settings.backbone, fast=fast, fingerprint=fingerprint, image_size=settings.image_size
        )

    def prepare(self) -> None:
        """Find any mistake in the data or the settings before anything is written."""
        self.untrained = [self._untrained(each) for each in contenders(self.settings, self.dataset)]

    def train(self, run: Run) -> Model:
        log.info("The model will be measured %s.", self.protocol.description)
        last = self.untrained[-1]
        is_read_again = self.protocol is Protocol.CROSS_VALIDATION or len(self.untrained) > 1
        if is_read_again and not last.method.has_closed_form:
            # All that the folds read of each photo is cached, so it passes through the tower once.
            photos = self.dataset.photos("train") + self.dataset.photos("val")
            cached_activations(last, photos, "photos", with_frozen=True)
        models = [self._train_one(self._tuned(model), run) for model in self.untrained]
        model = choose(models) if self.settings.method == AUTO else models[0]
        # Embedding all the pairs of a large grid can take hours, so that is left until it is asked.
        is_quick = PairGrid(model, model.method.vocabulary).needs_no_text_tower
        return (
            ready_to_adapt(model, self.dataset)
            if is_quick or model.record.filter == "known"
            else model
        )

    def _untrained(self, settings: Settings) -> Model:
        task, dataset = self.task, self.dataset
        settings = task.adjust(settings, dataset)
        words = model_vocabulary(task, dataset, settings)
        model = untrained_model(task, dataset, words, settings, self.protocol, self.backbone)
        check_words_fit(model, dataset.vocabulary)
        model.photos = PhotoLog.of(dataset)
        return model

    def _tuned(self, untrained: Model) -> Model:
        """A probe that the user named keeps the settings that it was given."""
        settings = untrained.method.settings
        if self.settings.method != AUTO or not isinstance(settings, LinearProbeSettings):
            return untrained
        worlds = self.task.worlds
        return self._untrained(tune_probe(self.backbone, self.dataset, settings, TRIED, worlds))

    def _train_one(self, untrained: Model, run: Run) -> Model:
        settings, dataset = untrained.method.settings, self.dataset
        try:
            model = fit(untrained, dataset, run)
            folds = [Evaluator(model, dataset, "val")] if dataset.split("val") else []
            if self.protocol is not Protocol.PUBLISHED:
                folds += cross_validate(
                    partial(self._fit_like, untrained),
                    self.task.folds(dataset, settings, folds[0] if folds else None),
                    run,
                    trains_a_network=not model.method.has_closed_form,
                )
        except torch.OutOfMemoryError as error:
            pieces = 2 * settings.accumulation
            raise UserError(
                "The GPU ran out of memory. More accumulation takes the same steps in smaller "
                "pieces.",
                hint=f"Start again with --overwrite and --accumulation {pieces}.",
            ) from error
        if with_inference_settings(model, folds):
            model = self.task.calibrate(model, folds)
        return with_figures(model, folds)

    def _fit_like(self, model: Model, training: Dataset, run: Run) -> Model:
        """A fold's model, which has the words, the settings and the filter of the whole one."""
        words, settings = model.method.vocabulary, model.method.settings
        blank = untrained_model(self.task, training, words, settings, self.protocol, self.backbone)
        return fit(blank.with_record(filter=model.record.filter), training, run)
