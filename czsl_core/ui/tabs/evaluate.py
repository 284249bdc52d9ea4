"""Evaluate: the standard figures of a model on a dataset, and where it goes wrong."""

import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import gradio as gr
from gradio.processing_utils import save_bytes_to_cache
from markupsafe import Markup

from czsl_core.data.dataset import SPLITS, Dataset
from czsl_core.data.images import load_photo
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.evaluation.evaluator import Evaluation, Evaluator
from czsl_core.evaluation.report import CAPTIONS, Confusion, Report, write_report
from czsl_core.metrics import Metrics
from czsl_core.models.record import FilterKind
from czsl_core.models.zips import zip_files
from czsl_core.runtime import progress
from czsl_core.training.run import Run
from czsl_core.ui.components import answers
from czsl_core.ui.components.dataset_panel import DatasetPanel
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import (
    card,
    join,
    lead,
    note,
    notice,
    picture,
    points,
    saved_chart,
    stack,
    table,
    tag,
)
from czsl_core.ui.state import datasets
from czsl_core.ui.state.models import OWN, ZERO_SHOT, label
from czsl_core.ui.state.service import Service

_WORLDS = [
    ("Closed: the dataset’s pairs", "closed"),
    ("Open: every pair", "none"),
    ("Open, similarity filter", "similarity"),
    ("Open, specificity filter (CDS)", "specificity"),
]
_FIGURES = answers.FIGURES | {"attr_acc": "Attribute", "obj_acc": "Object"}
_CONFUSIONS, _PHOTOS_EACH, _THUMBNAIL = 6, 4, 160


def build(panel: DatasetPanel, predicting: gr.Dropdown) -> None:
    frame, service = panel.frame, panel.frame.service
    html(lead("How often a model is right on a dataset, and where it goes wrong."))
    with gr.Row():
        model = frame.model_picker(
            gr.Dropdown,
            value=service.registry.first,
            label="Model to evaluate",
            filterable=False,
            min_width=220,
        )
        split = gr.Dropdown(
            [("Test", "test"), ("Validation", "val"), ("Training", "train")],
            value="test",
            label="Photos",
            filterable=False,
        )
        world = gr.Dropdown(_WORLDS, value="closed", label="World", filterable=False, min_width=240)
    others = frame.model_picker(gr.CheckboxGroup, value=[ZERO_SHOT], label="Compare with")
    start = gr.Button("Evaluate the model", variant="primary")
    result = html(elem_id="evaluation")
    download = gr.DownloadButton("Download the report", visible=False)

    def evaluate(token: str, skip_bad: bool, name: str, rivals: Any, *among: str) -> tuple:
        workspace, bar = service.visitors.admit(token), gr.Progress()
        with (
            workspace.working(),
            tempfile.TemporaryDirectory(dir=service.scratch) as folder,
            progress.watch(lambda at: bar((at.done, at.total), at.stage.capitalize(), unit="done")),
        ):
            own = name and name.startswith(OWN)
            saved_split = Run(service.own_folder(token, name)).saved_split() if own else None
            dataset = datasets.usable(workspace.require_data(), skip_bad, saved_split)
            names = list(dict.fromkeys([name, *(rivals or ())]))
            runs = [_run(service, token, each, dataset, *among) for each in names]
            bar(None, "Drawing the report")
            metrics = {label(each): run.metrics for each, run in zip(names, runs, strict=True)}
            report = write_report(runs[0], Path(folder), others=metrics)
            cautions = chain(*map(_cautions, runs))
            shown = stack(*cautions, _figures(metrics, runs[0]), *_details(label(name), report))
            archive = zip_files(sorted(Path(folder).iterdir()))
        file = save_bytes_to_cache(archive, "report.zip", download.GRADIO_CACHE)
        return shown, gr.update(value=file, visible=True)

    predicting.change(None, predicting, model, js="(name) => name")
    frame.wiring.on(
        [start.click], evaluate, [frame.visitor, panel.skip_bad, model, others, split, world],
        [result, download], waiting="Evaluating", show_progress="full", show_progress_on=result,
        trigger_mode="once", concurrency_limit=1,
    )  # fmt: skip


def _run(
    service: Service, token: str, name: str, dataset: Dataset, split: Any, world: Any
) -> Evaluation:
    if split not in SPLITS or world not in ("closed", *get_args(FilterKind)):
        raise UserError("The photos or the world are not chosen: choose both.")
    evaluator = Evaluator(service.predictor(token, name).model, dataset, split)
    return evaluator.run("closed") if world == "closed" else evaluator.run("open", world)


def _cautions(evaluation: Evaluation) -> Iterator[Markup]:
    grid = evaluation.scorer.grid
    unseen = {sample.pair for sample in evaluation.samples} - grid.vocabulary.seen
    name = grid.model.name
    if leaked := len(unseen & grid.model.method.vocabulary.seen):
        said = f"{name} was trained on {leaked} of these unseen pairs, which flatters it."
        yield notice(said, "warning")
    if grid.has_new_words:
        said = f"{name} never trained on some of these words, and scores them as zero-shot does."
        yield notice(said, "info")


def _figures(metrics: dict[str, Metrics], evaluation: Evaluation) -> Markup:
    rows = ([name, *(points(getattr(m, key)) for key in _FIGURES)] for name, m in metrics.items())
    photos, pairs = len(evaluation.samples), evaluation.candidate_count
    partial = evaluation.metrics.auc is None
    return card(
        f"{counted(photos, 'photo')}, among {counted(pairs, 'pair')}",
        table(["Model", *_FIGURES.values()], rows),
        note(answers.FIGURES_MEANING),
        note("n/a: these need photos of both seen and unseen pairs.") if partial else None,
    )


def _details(name: str, report: Report) -> list[Markup | None]:
    def pictured(key: str, heading: str) -> Markup | None:
        path = report.pictures.get(key)
        return card(heading, saved_chart(path, heading), note(CAPTIONS[key])) if path else None

    confusions = [_confusion(confusion) for confusion in report.confusions[:_CONFUSIONS]]
    mistakes = tag(".confusions", *confusions) if confusions else note("It made no mistake.")
    return [
        pictured("curve", "Seen against unseen"),
        pictured("accuracy", f"{name}: accuracy for each pair"),
        card(f"{name}: the commonest confusions", mistakes),
        pictured("tsne", f"{name}: how each branch arranges the photos"),
    ]


def _confusion(confusion: Confusion) -> Markup:
    truth, thumbnails = " ".join(confusion.truth), []
    for path in confusion.photos[:_PHOTOS_EACH]:
        photo = load_photo(path, min_side=_THUMBNAIL)
        photo.thumbnail((_THUMBNAIL, _THUMBNAIL))
        thumbnails.append(picture(photo, truth))
    said = join([tag("b", truth), " taken for ", tag("b", " ".join(confusion.answer))])
    return tag(
        "figure",
        tag("figcaption", said, f" ({confusion.count:,}×)"),
        tag(".thumbnails", *thumbnails),
    )
