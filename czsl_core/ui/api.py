"""The documented endpoints.

Gradio refuses a positional call that leaves an argument out, so `/predict` can gain none.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr

from czsl_core.data.boxes import as_box
from czsl_core.errors import UserError
from czsl_core.regions.naming import MAX_REGIONS
from czsl_core.runtime.device import exclusive
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.uploads import Upload


def build(service: Service) -> None:
    def predict(
        photo: gr.FileData,
        model: str = service.registry.first,
        top_k: int = 5,
        vocabulary: str = "auto",
        attributes: str = "",
        objects: str = "",
    ) -> dict:
        """Name the object in a photo and its state, as `czsl predict --json` does.

        Args:
            photo: A JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF or HEIC file.
            model: One of the app's models, such as cams, baseline, cds or zero-shot.
            top_k: How many pairs, attributes and objects to list, from 1 to 20.
            vocabulary: auto, model, broad, or known for the pairs seen in training.
            attributes: Words to use in place of the vocabulary's, separated by commas.
            objects: Words to use in place of the vocabulary's, separated by commas.
        """
        with _answering(service):
            words = _words(service, vocabulary, attributes, objects)
            count, upload = service.top_k(top_k), Upload.of(photo)
            predictor = service.predictor(None, model)
            ((*_, answer),) = service.photos.predict_each([upload], predictor, count, **words)
            if isinstance(answer, UserError):
                raise answer
            return answer.to_dict()

    def regions(
        photo: gr.FileData,
        model: str = service.registry.first,
        top_k: int = 5,
        vocabulary: str = "auto",
        attributes: str = "",
        objects: str = "",
        box: str = "",
    ) -> dict:
        """Name each main thing in a photo, as `--detect` does, or one part of it, as `--box` does.

        Args:
            photo: As for /predict, like the next five.
            box: LEFT,TOP,RIGHT,BOTTOM in pixels. If it is blank, the things are found.
        """
        with _answering(service):
            words = _words(service, vocabulary, attributes, objects)
            count, predictor = service.top_k(top_k), service.predictor(None, model)
            part = as_box(box.split(",")) if box else None
            opened = service.photos.open_upload(Upload.of(photo), part)
            if part:
                return predictor.predict(opened, count, **words).to_dict()
            return predictor.predict_with_regions(opened, count, MAX_REGIONS, **words).to_dict()

    gr.api(predict, api_name="predict")
    # One at a time, since each holds a photo at full size.
    gr.api(regions, api_name="regions", concurrency_limit=1)


@contextmanager
def _answering(service: Service) -> Iterator[None]:
    try:
        with exclusive():
            yield
    except Exception as error:
        raise gr.Error(service.describe(error), print_exception=False) from None


def _words(service: Service, vocabulary: str, attributes: str, objects: str) -> dict[str, Any]:
    words = service.words(vocabulary, attributes, objects)
    for kind, text in (("attribute", attributes), ("object", objects)):
        if text:
            words |= service.typed(text, kind)
    return words
