"""The one documented endpoint."""

import gradio as gr

from czsl_core.errors import UserError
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
        try:
            words = service.words(vocabulary, attributes, objects)
            for kind, text in (("attribute", attributes), ("object", objects)):
                words |= service.typed(text, kind) if text else {}
            count, upload = service.top_k(top_k), Upload.of(photo)
            with exclusive():
                predictor = service.predictor(None, model)
                ((*_, answer),) = service.photos.predict_each([upload], predictor, count, **words)
            if isinstance(answer, UserError):
                raise answer
            return answer.to_dict()
        except Exception as error:
            raise gr.Error(service.describe(error), print_exception=False) from None

    gr.api(predict, api_name="predict")
