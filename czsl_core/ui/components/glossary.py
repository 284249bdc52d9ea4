"""One sentence for each method, branch and preset, for wherever the page offers or shows one."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from markupsafe import Markup

from czsl_core.errors import UserError
from czsl_core.methods import AUTO, FEW_SHOT, PROBE, ZERO_SHOT
from czsl_core.models.lookup import GENERAL_MODELS, SHOE_MODELS
from czsl_core.models.model import Model
from czsl_core.ui.components.events import html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import join, note, tag
from czsl_core.ui.state.models import label

METHODS = {
    AUTO: "Automatic tries the methods that suit the data, and keeps the best on held-out photos.",
    "cams": "CAMS trains attention heads that look for the attribute and the object separately.",
    "cds": "CDS scores the attribute, the object and the pair separately, and learns how specific "
    "each attribute is to each object.",
    "baseline": "The baseline fine-tunes the text prompts, and matches the whole photo to each.",
    "csp": "CSP fine-tunes only the attribute and object words of a fixed text prompt.",
    FEW_SHOT: "Few-shot fits a simple classifier to frozen image embeddings, in a single step.",
    PROBE: "The linear probe fits logistic regressions to frozen image embeddings.",
    "field-queries": "Field queries trains one attention query for each column of a catalogue.",
    ZERO_SHOT: "Zero-shot is the pretrained image-text model alone, with no further training.",
}
_PAPER = "uses the papers’ settings for {}, with CLIP ViT-L/14, and needs a GPU."
PRESETS = {
    "quick": "keeps the image encoder frozen, and takes minutes on a laptop.",
    "demo": "also fine-tunes the last image block with LoRA, which takes longer.",
    "large": "uses a short schedule that suits thousands of photos on a CPU.",
    "general": "trains a model for any photo, on the built-in vocabulary.",
    "mit-states": _PAPER.format("MIT-States"),
    "ut-zappos": _PAPER.format("UT-Zappos"),
    "c-gqa": _PAPER.format("C-GQA"),
}
_BRANCHES = {
    "global": "matches the whole photo to the text of the pair.",
    "composition": "scores the attribute and the object together.",
    "pair": "scores the attribute and the object together.",
    "attribute": "scores the attribute alone.",
    "object": "scores the object alone.",
    "nearness": "measures how near the photo is to the mean training photo of the pair.",
    "words": "scores each of the two words with a linear classifier.",
    "name": "is the zero-shot score of the pair’s text.",
}
_TRAINING_DATA = dict.fromkeys(GENERAL_MODELS, "everyday photos") | dict.fromkeys(
    SHOE_MODELS, "shop photos of shoes"
)


def about_model(name: str, model: Model) -> str:
    """`name` is the page's, which tells a shipped model from a visitor's."""
    method = METHODS.get(model.record.method, f"Its method is {model.record.method}.")
    if not model.trained:
        return method
    return f"{method} This one was trained on {_TRAINING_DATA.get(name, model.record.dataset)}."


def about_branches(names: Iterable[str]) -> Markup:
    meanings = (
        join([" The ", tag("b", name), f" branch {_BRANCHES[name]}"])
        for name in names
        if name in _BRANCHES
    )
    return note(
        "The bar is the model’s probability for the pair, and combines its branches.", *meanings
    )


def explain_chosen_models(frame: Frame, *pickers: Any) -> None:
    """Lay out a sentence about each model that these dropdowns and groups of boxes have chosen."""

    def explain(token: str, *chosen: Any) -> Markup:
        lists = (each if isinstance(each, list) else [each] for each in chosen)
        notes = []
        for name in dict.fromkeys(name for names in lists for name in names):
            with suppress(UserError):  # The tab's result says why a model does not load.
                model = frame.service.predictor(token, name).model
                is_named = model.name == label(model.record.method)
                title = None if is_named else tag("b", f"{model.name}: ")
                notes.append(note(title, about_model(name, model)))
        return join(notes)

    frame.views.show(html(), explain, [frame.visitor, *pickers])
