"""The model card: the README.md in a checkpoint."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import fields

from tabulate import tabulate

from czsl_core.data.wording import printable
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings, flag
from czsl_core.models.record import Record

_FIGURES = {"seen": "seen", "unseen": "unseen", "hm": "HM", "auc": "AUC"}
_LISTED_WORDS = 60
_TEMPLATE = """\
---
{{ card_data }}
---

# {{ record.method }} on {{ text(record.dataset) }}

This model predicts the object in a photo and its attribute:
`czsl predict photo.jpg --model THIS_FOLDER`.

- Backbone: {{ text(record.backbone) }}, which is not included.
- Trained on {{ count(record.training_photos) }} photos of {{ count(record.seen_pairs | length) }} \
pairs.{% if record.settings.epochs > 1 %} The weights are from epoch {{ record.epoch }} of \
{{ record.settings.epochs }}.{% endif %}
- Attributes: {{ word_list(record.attributes) }}.
- Objects: {{ word_list(record.objects) }}.

It was made by:

    {{ command }}

## Validation

{{ validation }}

## Limits

The model predicts one object per photo. Words outside its vocabulary are scored zero-shot.
Its probabilities are calibrated only for its own vocabulary, on photos like the held-out ones.

"""


def markdown_text(text: str) -> str:
    """Users' words, with nothing left that Markdown or HTML would act on."""
    return re.sub(r"([\\`*_{}\[\]<>()#+!|&~$:@])", r"\\\1", printable(" ".join(text.split())))


def training_command(record: Record) -> str:
    """The command that made the model, with its data named as in the record and not by path."""
    sources = record.dataset.split(" + ")
    if record.started_from:
        flags = ["--from", record.started_from, "--data", sources[-1], "--out", "DIR"]
    else:
        flags = ["--data", *sources, "--out", "DIR", *_setting_flags(record.settings)]
    flags += record.column_flags
    command = shlex.join(printable(" ".join(word.split())) for word in ["czsl", "train", *flags])
    return command + (
        " && czsl adapt PHOTOS --model DIR --out ADAPTED" if record.adaptation else ""
    )


def _setting_flags(settings: Settings) -> Iterator[str]:
    preset = make_settings(settings.method, settings.preset)
    for name in (field.name for field in fields(settings)):
        value = getattr(settings, name)
        if name not in ("method", "preset", "seed") and value == getattr(preset, name):
            continue
        if isinstance(value, bool):
            yield flag(name if value else f"no_{name}")
        else:
            yield from (flag(name), *(value if isinstance(value, tuple) else [str(value)]))


def _word_list(words: tuple[str, ...]) -> str:
    more = f", and {len(words) - _LISTED_WORDS} more" if len(words) > _LISTED_WORDS else ""
    return markdown_text(", ".join(words[:_LISTED_WORDS])) + more


def _validation(record: Record) -> Iterator[str]:
    """The paragraphs of that section."""
    if summary := record.summary():
        yield re.sub(r"([\\`\[<])", r"\\\1", " ".join(summary))  # It may quote a field's values.
    elif not record.validation:
        yield "No photos were held out, so nothing was measured."
    if record.validation and not record.fields:
        yield (
            "The table gives the standard CZSL metrics in percent, with no filter. Seen pairs "
            "have training photos, and unseen pairs have none. A bias on the unseen pairs' scores "
            "is varied, and the table shows the best seen accuracy, the best unseen accuracy, "
            "their best harmonic mean (HM) and the area under the seen-unseen curve (AUC). The "
            "closed-world candidates are the seen pairs and those of the held-out photos, and the "
            "open-world candidates are all the pairs. "
            f"The model was measured {record.protocol.description}, and calibrated on the same "
            "photos, so expect slightly lower results on other photos."
        )
        rows = [
            [f"{name} world", *(_percent(figures.get(key)) for key in _FIGURES)]
            for name, figures in record.validation.items()
        ]
        yield tabulate(rows, ["", *_FIGURES.values()], "pipe", floatfmt=".1f", missingval="n/a")


def _percent(fraction: float | None) -> float | None:
    return None if fraction is None else 100 * fraction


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
        validation="\n\n".join(_validation(record)),
        text=markdown_text,
        word_list=_word_list,
        count="{:,}".format,
    )
    return str(card)
