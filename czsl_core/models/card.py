"""The model card: the README.md in a checkpoint."""

import re
import shlex
from dataclasses import fields

from tabulate import tabulate

from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import flag
from czsl_core.models.record import Record

_FIGURES = {"seen": "seen", "unseen": "unseen", "hm": "HM", "auc": "AUC"}
_LISTED_WORDS = 60
_TEMPLATE = """\
---
{{ card_data }}
---

# {{ record.method }} on {{ text(record.dataset) }}

Names the object in a photo and its state: `czsl predict photo.jpg --model THIS_FOLDER`.

- Backbone: {{ text(record.backbone) }}, which is not included.
- Trained on {{ count(record.training_photos) }} photos of {{ count(record.seen_pairs | length) }} \
pairs. Epoch {{ record.epoch }} of {{ record.settings.epochs }} was kept.
- Attributes: {{ word_list(record.attributes) }}.
- Objects: {{ word_list(record.objects) }}.

It was made by:

    {{ command }}

## Validation

{{ validation }}

## Limits

It names one object and one attribute a photo. Words outside its own are scored by the frozen
backbone. Its probabilities hold for photos like the validation ones, among its own words.

"""


def markdown_text(text: str) -> str:
    """Users' words, with nothing left that Markdown or HTML would act on."""
    return re.sub(r"([\\`*_{}\[\]<>()#+!|&~$:@])", r"\\\1", " ".join(text.split()))


def training_command(record: Record) -> str:
    settings = record.settings
    preset = make_settings(settings.method, settings.preset)
    words = ["czsl", "train", "--data", record.dataset, "--out", "DIR"]
    for name in (field.name for field in fields(settings)):
        value = getattr(settings, name)
        if name not in ("method", "preset", "seed") and value == getattr(preset, name):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), *(value if isinstance(value, tuple) else [str(value)])]
    return shlex.join(" ".join(word.split()) for word in words)


def _word_list(words: tuple[str, ...]) -> str:
    more = f", and {len(words) - _LISTED_WORDS} more" if len(words) > _LISTED_WORDS else ""
    return markdown_text(", ".join(words[:_LISTED_WORDS])) + more


def _validation(record: Record) -> str:
    if not record.validation:
        return "There were no validation photos, so nothing was measured."
    rows = [
        [
            f"{name} world",
            *(None if (v := figures.get(key)) is None else 100 * v for key in _FIGURES),
        ]
        for name, figures in record.validation.items()
    ]
    text = (
        "Percentages, with no filter. These photos chose the epoch, so expect less on others.\n\n"
    )
    text += tabulate(rows, ["", *_FIGURES.values()], "pipe", floatfmt=".1f", missingval="n/a")
    if record.calibration.trust < 1:
        text += (
            "\n\nTraining did not beat zero-shot here, so the trained model has only "
            f"{record.calibration.trust:.0%} of each score, and zero-shot has the rest."
        )
    return text


def render_card(record: Record) -> str:
    from huggingface_hub import ModelCard, ModelCardData

    metadata = ModelCardData(
        library_name="czsl",
        pipeline_tag="zero-shot-image-classification",
        tags=["compositional-zero-shot-learning", record.method],
    )
    card = ModelCard.from_template(
        metadata,
        template_str=_TEMPLATE,
        record=record,
        command=training_command(record),
        validation=_validation(record),
        text=markdown_text,
        word_list=_word_list,
        count="{:,}".format,
    )
    return str(card)
