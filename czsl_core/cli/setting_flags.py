"""A method's settings as command-line flags."""

from dataclasses import asdict, field, make_dataclass
from typing import Annotated, Any

import tyro

from czsl_core.methods import setting_fields
from czsl_core.methods.presets import make_settings
from czsl_core.methods.settings import Settings, flag


def as_flags(settings: Settings) -> Settings:
    """The settings with the other methods' added, so that one command line suits every method."""
    own = asdict(settings)
    ignored = tyro.conf.arg(
        help=f"This setting belongs to another method, so {settings.method} does not use it."
    )
    others = [
        (name, Annotated[other.type, ignored], field(default=other.default))
        for name, other in setting_fields(settings.method).items()
        if name not in own
    ]
    flags = make_dataclass("Flags", others, bases=(type(settings),), frozen=True, kw_only=True)
    return flags(**own)


def given_settings(flags: Settings, argv: list[str]) -> dict[str, Any]:
    """The method's own settings, and those of other methods whose flags were typed."""
    own = asdict(make_settings(**asdict(flags)))
    typed = {word.partition("=")[0].replace("_", "-").replace("--no-", "--") for word in argv}
    others = {
        name: v for name, v in asdict(flags).items() if name not in own and flag(name) in typed
    }
    return own | others
