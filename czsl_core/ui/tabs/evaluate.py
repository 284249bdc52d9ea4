"""Evaluate: the standard figures of a model on a dataset, and where it goes wrong."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from markupsafe import Markup

import czsl_core
from czsl_core.data.images import load_photo
from czsl_core.data.wording import counted
from czsl_core.errors import UserError
from czsl_core.evaluation.field_tables import FIELDS_MEANING, field_tables
from czsl_core.evaluation.report import CAPTIONS, Confusion, Report, write_report
from czsl_core.evaluation.result import Result
from czsl_core.methods import ZERO_SHOT
from czsl_core.models.zips import zip_files
from czsl_core.ui.components import answers, glossary
from czsl_core.ui.components.dataset_panel import DatasetPanel
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import (
    card,
    download_link,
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
from czsl_core.ui.state.names import object_name
from czsl_core.ui.state.service import Service

_SPLITS = {"test": "Test", "val": "Validation", "train": "Training", "all": "All"}
_WORLDS = {
    "closed": "Closed: the dataset’s pairs",
    "none": "Open: every pair",
    "known": "Open, seen pairs only",
    "similarity": "Open, similarity filter",
    "specificity": "Open, specificity filter (CDS)",
}
_FIRST_ANSWERS = {"trained_accuracy": "Seen pairs", "new_accuracy": "Unseen pairs"}
_SWEPT = answers.FIGURES | {"attr_acc": "Attribute", "obj_acc": "Object"}
_SWEPT_MEANING = (
    "Attribute and Object are the accuracies of each word alone. As in the papers, these use the "
    "raw scores, without Predict’s calibration, so they can count mistakes that Predict avoids."
)
_WORLDS_MEANING = (
    "In the closed world, a model chooses among the pairs that occur in the dataset. In the open "
    "world, it chooses among every attribute with every object, and a filter may drop some."
)
_CONFUSIONS, _PHOTOS_EACH, _CHANGES, _THUMBNAIL = 6, 4, 12, 160


def build(panel: DatasetPanel, predicting: gr.Dropdown) -> None:
    frame, service = panel.frame, panel.frame.service
    html(lead("How often a model is right on a dataset, and where it goes wrong."))
    with gr.Row():
        model = frame.model_picker(
            gr.Dropdown,
            newest=True,
            value=service.registry.first,
            label="Model to evaluate",
            filterable=False,
            min_width=220,
        )
        split, world = (
            gr.Dropdown(
                [(title, name) for name, title in choices.items()],
                label=label,
                filterable=False,
                min_width=width,
            )
            for label, choices, width in (("Photos", _SPLITS, 140), ("World", _WORLDS, 240))
        )
    others = frame.model_picker(gr.CheckboxGroup, value=[ZERO_SHOT], label="Compare with")
    glossary.explain_chosen_models(frame, model, others)
    html(note(_WORLDS_MEANING))
    start = gr.Button("Evaluate the model", variant="primary")
    frame.views.show(
        html(elem_id="evaluation"),
        partial(_evaluate, service),
        [frame.visitor, panel.version, panel.skip_bad, model, others, split, world],
        start=start,
        slow="Evaluating",
        concurrency_limit=1,
    )
    predicting.change(None, predicting, model, js="(name) => name")


def _evaluate(
    service: Service,
    token: str,
    version: str,
    skip_bad: bool,
    name: str,
    others: Any,
    split: Any,
    world: Any,
) -> Markup:
    if split not in _SPLITS or world not in _WORLDS:
        raise UserError("The photos or the world are not chosen: choose both.")
    datasets.require_version(workspace := service.visitors.admit(token), version)
    with (
        workspace.reading() as data,
        tempfile.TemporaryDirectory(dir=service.scratch) as folder,
    ):
        datasets.require_readable_photos(data, skip_bad)
        result = czsl_core.evaluate(
            service.predictor(token, name),
            data.source.path,
            split=split,
            world="closed" if world == "closed" else "open",
            filter="auto" if world == "closed" else world,
            compare_with=[service.predictor(token, n) for n in others or () if n != name],
            columns=data.source.columns,
            skip_bad_photos=bool(skip_bad),
            confine_to=data.source.confine_to,
        )
        # The folder that holds an upload is not named after it.
        title = result.title.replace(data.source.path.name, data.dataset.name, 1)
        report = write_report(result := replace(result, title=title), Path(folder))
        archive = zip_files(sorted(Path(folder).iterdir()))
        return stack(
            _summary(result, service),
            _figures(result),
            *_changes(result),
            *_details(result.model, report),
            download_link("Download the report", "report.zip", archive),
        )


def _summary(result: Result, service: Service) -> Markup:
    worst = [tag("li", str(pair)) for pair in result.worst_pairs() if not result.fields]
    return card(
        f"{result.model} on {result.title}",
        *(tag("p.summary", sentence) for sentence in result.summary()),
        tag("ul.problems", *worst) if worst else None,
        *(notice(service.without_paths(sentence), "info") for sentence in result.notes),
    )


def _table(result: Result, headings: dict[str, str]) -> Markup:
    rows = (
        [each.model, *(points(getattr(each, key)) for key in headings)]
        for each in (result, *result.rivals)
    )
    return table(["Model", *headings.values()], rows)


def _figures(result: Result) -> Markup:
    if result.fields:
        first, *others = field_tables(result.fields, result.comparisons)
        return stack(
            card(first.title, table(first.headings, first.rows), note(FIELDS_MEANING)),
            *(card(each.title, table(each.headings, each.rows)) for each in others),
        )
    tallies = {"seen": result.first_answers.trained, "unseen": result.first_answers.new}
    photos = " and ".join(
        f"{counted(tally.photos, 'photo')} of {kind} pairs"
        for kind, tally in tallies.items()
        if tally
    )
    pairs = counted(result.pairs, "pair")
    return stack(
        card(
            f"Top-1 accuracy, on {photos}",
            _table(result, _FIRST_ANSWERS),
            note("These are percentages of the predictions that the Predict tab would give."),
        ),
        card(
            f"Standard CZSL metrics, among {pairs}",
            _table(result, _SWEPT),
            note(answers.FIGURES_MEANING, " ", _SWEPT_MEANING),
            None if result.auc is not None else note("n/a: these need both seen and unseen pairs."),
        ),
    )


def _changes(result: Result) -> Iterator[Markup]:
    if each := result.main_comparison:
        for verb, changes in (("fixed", each.fixed), ("broke", each.broken)):
            figures = [
                tag("figure", tag("figcaption", str(change)), _thumbnails([change.path], "A photo"))
                for change in changes[:_CHANGES]
            ]
            if figures:
                title = (
                    f"Against {each.rival}, {each.model} {verb} {counted(len(changes), 'photo')}"
                )
                yield card(title, tag(".changes", *figures))


def _details(name: str, report: Report) -> list[Markup | None]:
    def pictured(key: str, heading: str) -> Markup | None:
        path = report.pictures.get(key)
        return card(heading, saved_chart(path, heading), note(CAPTIONS[key])) if path else None

    confusions = [_confusion(confusion) for confusion in report.confusions[:_CONFUSIONS]]
    mistakes = tag(".confusions", *confusions) if confusions else note("Predict makes no mistake.")
    return [
        pictured("curve", "Seen against unseen"),
        pictured("accuracy", f"{name}: accuracy for each pair"),
        card(f"{name}: the commonest confusions", mistakes),
        pictured("tsne", f"{name}: how each branch arranges the photos"),
    ]


def _confusion(confusion: Confusion) -> Markup:
    truth, answer = (" ".join(map(object_name, w)) for w in (confusion.truth, confusion.answer))
    said = join([tag("b", truth), " predicted as ", tag("b", answer)])
    return tag(
        "figure",
        tag(
            "figcaption",
            f"{confusion.field}: " if confusion.field else None,
            said,
            f" ({confusion.count:,}×)",
        ),
        _thumbnails(confusion.photos[:_PHOTOS_EACH], truth),
    )


def _thumbnails(paths: Sequence[Path], description: str) -> Markup:
    photos = [load_photo(path, min_side=_THUMBNAIL) for path in paths]
    for photo in photos:
        photo.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return tag(".thumbnails", *(picture(photo, description) for photo in photos))
