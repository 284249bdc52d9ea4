"""How a model is validated while it is made. It is chosen once, and stored in the record."""

from enum import StrEnum

from czsl_core.data.dataset import Dataset
from czsl_core.methods.settings import Settings


class Protocol(StrEnum):
    PUBLISHED = "published"
    """The papers' protocol: every word is learned, and closed-world AUC selects the epoch."""
    VALIDATION = "validation"
    """The data's own validation photos select the epoch, and are never trained on."""
    CROSS_VALIDATION = "cross-validation"
    """The model learns every training photo, and others are trained without some to measure it."""

    @property
    def description(self) -> str:
        return {
            Protocol.PUBLISHED: "by the papers' protocol, on the validation split",
            Protocol.VALIDATION: "on the validation split",
            Protocol.CROSS_VALIDATION: "by cross-validation",
        }[self]


def choose_protocol(dataset: Dataset, settings: Settings) -> Protocol:
    if settings.as_published:
        return Protocol.PUBLISHED
    return Protocol.VALIDATION if dataset.split("val") else Protocol.CROSS_VALIDATION
