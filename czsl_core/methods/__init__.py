"""The registry of methods. Their names and the built-in ones' settings import without torch."""

import pkgutil
from dataclasses import Field, asdict, dataclass, fields
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from czsl_core.errors import UserError
from czsl_core.methods.cams_settings import CamsSettings
from czsl_core.methods.cds_settings import CdsSettings
from czsl_core.methods.settings import (
    FewShotSettings,
    FieldQueriesSettings,
    FrozenTowerSettings,
    LinearProbeSettings,
    Settings,
)

if TYPE_CHECKING:
    from czsl_core.methods.base import Method

ZERO_SHOT, FEW_SHOT, PROBE = "zero-shot", "few-shot", "linear-probe"
FIELD_QUERIES = "field-queries"
AUTO = "auto"
"""Not a method: training chooses one by held-out photos. It takes CAMS's settings."""


@dataclass(frozen=True)
class Registration:
    """A method and its settings. Another package names one in the `czsl.methods` entry points."""

    method: "type[Method] | str"
    """The class, or "module:Class" to import it only when it is used."""
    settings: type[Settings] = Settings
    """Its defaults are the method's on the `quick` preset."""


_BUILT_IN = {
    ZERO_SHOT: Registration("czsl_core.methods.zero_shot:ZeroShot"),
    FEW_SHOT: Registration("czsl_core.methods.few_shot:FewShot", FewShotSettings),
    "csp": Registration("czsl_core.methods.csp:Csp", FrozenTowerSettings),
    "baseline": Registration("czsl_core.methods.baseline:Baseline"),
    "cams": Registration("czsl_core.methods.cams:Cams", CamsSettings),
    "cds": Registration("czsl_core.methods.cds:Cds", CdsSettings),
    "linear-probe": Registration("czsl_core.methods.linear_probe:LinearProbe", LinearProbeSettings),
    FIELD_QUERIES: Registration(
        "czsl_core.methods.field_queries:FieldQueries", FieldQueriesSettings
    ),
}
_INSTALLED = entry_points(group="czsl.methods")

METHODS = tuple(dict.fromkeys([*_BUILT_IN, *sorted(_INSTALLED.names)]))
TRAINABLE = (AUTO, *(name for name in METHODS if name != ZERO_SHOT))


def registration(name: str) -> Registration:
    if name == AUTO:
        return _BUILT_IN["cams"]
    if name not in METHODS:
        raise UserError(
            f"There is no method '{name}': use one of {', '.join(TRAINABLE)}, or install the "
            "package that has it."
        )
    return _BUILT_IN.get(name) or _INSTALLED[name].load()


def method_class(name: str) -> "type[Method]":
    method = registration(name).method
    return pkgutil.resolve_name(method) if isinstance(method, str) else method


def setting_fields(method: str = "cams") -> dict[str, Field]:
    """The settings that may be given for a method: its own, then the other built-in methods'."""
    found: dict[str, Field] = {}
    for registered in (registration(method), *_BUILT_IN.values()):
        for field in fields(registered.settings):
            found.setdefault(field.name, field)
    return found


def _as_its_methods_settings(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    return registration(stored.get("method", "")).settings(**stored)


StoredSettings = Annotated[
    Settings, BeforeValidator(_as_its_methods_settings), PlainSerializer(asdict)
]
"""The type of settings in a file, which are written and read as their own method's class."""
