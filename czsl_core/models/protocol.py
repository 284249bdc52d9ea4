"""How a model is measured while it is made. It is chosen once, and stored in the record."""

from enum import StrEnum

from czsl_core.data.dataset import Dataset
from czsl_core.methods.settings import Settings


class Protocol(StrEnum):
    PUBLISHED = "published"
    """The papers': every word of the dataset is learned, and closed-world AUC keeps the epoch."""
    GENERAL = "general"
    """The words are the broad ones, and a prior over pairs takes the place of a bias."""
    VALIDATION = "validation"
    """The data's own validation photos keep the epoch, and are never learned."""
    CROSS_VALIDATION = "cross-validation"
    """The model learns every training photo, and others are trained without some to measure it."""

    @property
    def description(self) -> str:
        return {
            Protocol.PUBLISHED: "by the papers' protocol, on the validation split",
            Protocol.GENERAL: "on the validation split, among the broad words",
            Protocol.VALIDATION: "on the validation split",
            Protocol.CROSS_VALIDATION: "by cross-validation",
        }[self]


def required_protocol(settings: Settings) -> Protocol | None:
    """The one that the settings fix. Data with no validation split then has one made for it."""
    if settings.vocabulary == "broad":
        return Protocol.GENERAL
    return Protocol.PUBLISHED if settings.as_published else None


def choose_protocol(dataset: Dataset, settings: Settings) -> Protocol:
    by_data = Protocol.VALIDATION if dataset.split("val") else Protocol.CROSS_VALIDATION
    return required_protocol(settings) or by_data
