"""The part of Predict that names many photos, as a table and a CSV."""

from typing import Any

import gradio as gr
from markupsafe import Markup
from PIL import ImageOps

from czsl_core.collection.csv_export import predictions_csv
from czsl_core.errors import UserError
from czsl_core.models.model import Model
from czsl_core.prediction import Prediction
from czsl_core.ui.components import adaptation, answers
from czsl_core.ui.components.events import html
from czsl_core.ui.components.markup import (
    NOTHING,
    download_link,
    join,
    note,
    notice,
    percent,
    picture,
    stack,
    tag,
)
from czsl_core.ui.components.photo_panel import PhotoPanel, Question
from czsl_core.ui.options import MB
from czsl_core.ui.state import adapting
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.uploads import Upload

_THUMBNAIL = (80, 80)
_SHOW_IF_ANY = "(files) => ({__type__: 'update', visible: Boolean(files?.length)})"


def build(panel: PhotoPanel, min_score: gr.Textbox) -> None:
    service = panel.frame.service
    limits = service.limits
    files = gr.File(file_count="multiple", label="Photos", height=150, elem_id="many-photos")
    html(note(f"Up to {limits.batch_photos:,} photos of {limits.photo_bytes // MB} MB each."))

    def predict_all(payloads: Any, min_percent: Any, token: str, *model_and_words: str) -> Markup:
        question = Question(service, token, "", *model_and_words)
        return (
            _predict_all(question, payloads, service.min_score(min_percent))
            if payloads
            else NOTHING
        )

    # The panel's own photo is no input, so choosing another does not start the batch again.
    inputs = [files, min_score, panel.frame.visitor, panel.model, panel.vocabulary, *panel.typed]
    if limits.training:
        _offer_adaptation(panel, files)
    results = html(elem_id="many-answers")
    panel.frame.views.show(results, predict_all, inputs, slow="Naming photos", concurrency_limit=2)


def _offer_adaptation(panel: PhotoPanel, files: gr.File) -> None:
    """The adapted model becomes the page's, so the batch is named again with it."""
    frame, service = panel.frame, panel.frame.service
    button = gr.Button(adaptation.BUTTON, visible=False)
    files.change(None, files, button, js=_SHOW_IF_ANY)

    def adapt(payloads: Any, token: str, model: str) -> tuple[Markup, Any, str]:
        backbone = service.predictor(token, model).model.backbone
        photos = service.photos.open_each(_uploads(service, payloads or []), backbone)
        name, _ = adapting.adapt(service, token, model, photos)
        return (
            NOTHING,
            gr.update(choices=service.choices(token), value=name),
            service.listing(token),
        )

    frame.views.show(
        html(elem_id="many-adapted"), adapt, [files, frame.visitor, panel.model],
        also=[panel.model, frame.models], start=button, slow="Adapting", concurrency_limit=1,
    )  # fmt: skip


def _uploads(service: Service, payloads: list) -> list[Upload]:
    if len(payloads) > (limit := service.limits.batch_photos):
        raise UserError(f"{len(payloads):,} photos is past the limit of {limit:,}: send fewer.")
    return [Upload.of(payload) for payload in payloads]


def _predict_all(question: Question, payloads: list, min_score: float | None) -> Markup:
    service = question.service
    uploads, predictor = _uploads(service, payloads), question.predictor
    failed, answered = [], []
    outcomes: dict[Upload, Prediction | str] = {}
    for upload, photo, answer in service.photos.predict_each(
        uploads, predictor, 1, min_score=min_score, **question.words
    ):
        if photo and isinstance(answer, Prediction):
            thumbnail = picture(ImageOps.fit(photo.image, _THUMBNAIL), "")
            answered.append(_row(thumbnail, upload, _best(answer, predictor.model)))
            outcomes[upload] = answer
        else:
            outcomes[upload] = reason = service.without_paths(str(answer))
            failed.append(_row(tag("span"), upload, tag("span.fault", reason)))
    rows = ((upload.name, outcomes[upload]) for upload in uploads)
    _, fields = predictor.task.field_names(predictor.model)
    table = predictions_csv(rows, predictor.name, fields)
    tally = f"{predictor.name}: {len(answered):,} answered, {len(failed):,} failed."
    if unsure := sum(isinstance(each, Prediction) and not each.sure for each in outcomes.values()):
        tally += f" It is not confident on {unsure:,}."
    return stack(
        notice(tally, "warning" if failed else "good"),
        adaptation.findings(predictor.model.record),
        tag("ul.photo-rows", *failed, *answered),
        download_link("Download the CSV", "predictions.csv", table),
    )


def _best(prediction: Prediction, model: Model) -> Markup:
    best = prediction.pairs[0]
    named = answers.words(answers.pair_of(best))
    marks = answers.mark_of(best, model), " ", answers.doubt(prediction)
    return join([tag("b", named), f" {percent(best.score)} ", *marks])


def _row(thumbnail: Markup, upload: Upload, outcome: Markup) -> Markup:
    return tag("li", thumbnail, tag("div", outcome, tag("small", upload.name, title=upload.name)))
