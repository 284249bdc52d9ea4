"""From a dataset to a checkpoint: fit, cross-validate, calibrate and save."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from czsl_core.backbones import text_store
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.dataset import Dataset
from czsl_core.methods.few_shot import FewShot
from czsl_core.methods.prompts import Kind, Words
from czsl_core.methods.settings import Settings
from czsl_core.models.checkpoint import save_checkpoint
from czsl_core.models.model import Model
from czsl_core.models.record import Record, read_record
from czsl_core.runtime import processes
from czsl_core.scoring.candidates import Request, Resolver
from czsl_core.training.addition import AddedPhotos
from czsl_core.training.new_model import NewModel
from czsl_core.training.run import Run
from czsl_core.vocabulary import MAX_SAVED_PAIRS

log = logging.getLogger(__name__)

# A checkpoint holds the embeddings of its candidates if that takes no more than 80 MB.
_MAX_SAVED_CANDIDATES = 50_000


def train(
    dataset: Dataset,
    settings: Settings,
    out: Path,
    *,
    start_from: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    fast: bool | None = None,
) -> Record:
    """Train a model into `out`, or add photos to the model `start_from`.

    Under accelerate, every process calls this.
    """
    run = Run(Path(out))
    run.check_free(resume=resume, overwrite=overwrite)
    if resume and run.plan():
        fast = run.resumed_runtime(fast)
    elif fast is None and settings.precision == "fp32":
        fast = False
    job: NewModel | AddedPhotos
    if start_from:
        job = AddedPhotos(dataset, start_from, settings.backbone, fast=fast)
    else:
        fingerprint = run.backbone_fingerprint() if resume else None
        job = NewModel(dataset, settings, fast=fast, fingerprint=fingerprint)
    if not (resume and run.finished):
        job.prepare()
    with _running(run):
        if processes.state().is_main_process:
            # Another run may have finished into this folder while this one was preparing.
            run.check_free(resume=resume, overwrite=overwrite)
            fast = job.backbone.runtime is not None
            run.begin(job.settings, job.dataset, resume=resume, start_from=start_from, fast=fast)
        processes.state().wait_for_everyone()
        if run.finished:
            log.info("This run has already finished.")
        else:
            _save(job.train(run), job.settings.backbone, run)
    return read_record(run.folder)


@contextmanager
def _running(run: Run) -> Iterator[None]:
    """The main process holds the run's lock, and all the processes enter and leave together."""
    state = processes.state()
    state.wait_for_everyone()
    with ExitStack() as stack:
        if state.is_main_process:
            stack.enter_context(run.locked())
        yield
    state.wait_for_everyone()


def _save(model: Model, backbone_source: str, run: Run) -> None:
    processes.state().wait_for_everyone()
    if processes.state().is_main_process:
        text, statistics, method = _text_to_save(model), model.statistics, model.method
        if isinstance(method, FewShot) and statistics and len(statistics.pairs) > MAX_SAVED_PAIRS:
            statistics = replace(statistics, solution=method.classifier.solution)
        save_checkpoint(run.folder, model.record, model.weights, text, model.photos, statistics)
        run.note_backbone(backbone_source, run.folder)
        run.finish()


def _text_to_save(model: Model) -> text_store.Embeddings:
    """The embeddings that a prediction in the model's own words needs, so that it never waits."""
    own, ids = model.method.vocabulary, np.empty(0, dtype=np.int64)
    if len(own) <= MAX_SAVED_PAIRS:
        ids = np.arange(len(own))
    elif not model.method.prompts.composes_pairs:
        candidates = Resolver(model).choose(Request(vocabulary="model")).ids
        ids = candidates if len(candidates) <= _MAX_SAVED_CANDIDATES else ids
    items: dict[Kind, Sequence[Words]] = {
        "attribute": [(word,) for word in own.attributes],
        "object": [(word,) for word in own.objects],
        "pair": own.pairs(ids),
    }
    primitives: list[Kind] = ["attribute", "object"]
    is_few_shot = isinstance(model.method, FewShot)
    method_kinds = {*model.method.kinds, *(primitives if is_few_shot else ())}
    # The built-in objects are needed to detect out-of-distribution photos.
    others = [(word,) for word in broad_vocabulary().objects]
    text = text_store.without_shipped(model.frozen.prompts.stored("object", others))
    for method, kinds in ((model.method, sorted(method_kinds)), (model.frozen, primitives)):
        for kind in kinds:
            text |= method.prompts.stored(kind, items[kind])
    return text
