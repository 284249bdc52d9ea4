"""A method's settings as command-line flags."""

from dataclasses import asdict, field, make_dataclass
from typing import Annotated

import tyro

from czsl_core.methods import setting_fields
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings


def as_flags(settings: Settings) -> Settings:
    """The settings with the other methods' added, so that one command line suits every method."""
    own = asdict(settings)
    ignored = tyro.conf.arg(help=f"Belongs to another method, and {settings.method} ignores it.")
    others = [
        (name, Annotated[other.type, ignored], field(default=other.default))
        for name, other in setting_fields(settings.method).items()
        if name not in own
    ]
    flags = make_dataclass("Flags", others, bases=(type(settings),), frozen=True, kw_only=True)
    return flags(**own)


def from_flags(flags: Settings) -> Settings:
    """The checked settings that the parsed flags stand for."""
    return make_settings(**asdict(flags))
