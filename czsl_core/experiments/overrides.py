"""Settings typed as NAME=VALUE, or as METHOD.NAME=VALUE for one method."""

from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from czsl_core.errors import UserError
from czsl_core.methods import TRAINABLE, setting_fields

Overrides = dict[str, dict[str, Any]]
"""Settings for every method under "*", and for single methods under their names."""

_OWN_FLAGS = {"method": "methods", "preset": "preset", "seed": "seeds", "backbone": "backbone"}


def parse_overrides(assignments: Iterable[str]) -> Overrides:
    overrides: Overrides = {}
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        method, _, name = target.rpartition(".")
        name = name.replace("-", "_")
        known: dict[str, Any] = (
            setting_fields(method or "cams") if method in ("", *TRAINABLE) else {}
        )
        if not equals or name not in known:
            raise UserError(
                f"'{assignment}' sets nothing: write NAME=VALUE or METHOD.NAME=VALUE, with a name "
                "from 'czsl train --help'."
            )
        if name in _OWN_FLAGS:
            raise UserError(f"--set cannot change the {name}: use --{_OWN_FLAGS[name]}.")
        try:
            typed = text.split("|") if isinstance(known[name].default, tuple) else text
            value: Any = TypeAdapter(known[name].type).validate_python(typed)
        except ValidationError as error:
            raise UserError(f"'{assignment}' is wrong. {error.errors()[0]['msg']}.") from None
        if overrides.setdefault(method or "*", {}).setdefault(name, value) != value:
            raise UserError(f"--set gives {target} two values: keep one of them.")
    return overrides
