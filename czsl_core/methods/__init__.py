"""The registry. Its names import without torch."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from czsl_core.methods.base import Method

METHODS = {
    "zero-shot": "zero_shot.ZeroShot",
    "csp": "csp.Csp",
    "baseline": "baseline.Baseline",
    "cams": "cams.Cams",
    "cds": "cds.Cds",
}
TRAINABLE = tuple(name for name in METHODS if name != "zero-shot")


def method_class(name: str) -> "type[Method]":
    module, _, class_name = METHODS[name].partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
