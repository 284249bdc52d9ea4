"""What every panel and tab is built with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gradio as gr
from gradio.events import Dependency

from czsl_core.ui.components.events import QUIET, Wiring
from czsl_core.ui.components.views import Views
from czsl_core.ui.state.service import Service


@dataclass
class Frame:
    service: Service
    wiring: Wiring
    views: Views
    visitor: gr.BrowserState
    """A random key that the browser keeps, by which a public app knows whose things are whose."""
    tab: gr.Textbox
    """The open tab's id."""
    arrived: Dependency
    """The page has loaded, and the visitor has a key."""
    models: gr.Textbox
    """Changes whenever the visitor's list of models may have."""
    _pickers: dict[Any, bool] = field(default_factory=dict)

    def model_picker(self, kind: Callable[..., Any], *, own: bool = False, **options: Any) -> Any:
        """A dropdown or a group of boxes whose choices follow the visitor's models."""
        picker = kind([] if own else self.service.shared_choices(), **options)
        self._pickers[picker] = own
        return picker

    def keep_pickers_current(self) -> None:
        def update(token: str, *chosen: Any) -> list[Any]:
            every, owned = self.service.choices(token), self.service.own_choices(token)
            return [
                _offer(owned, value, owned[-1][1] if owned else None)
                if own
                else _offer(every, value, self.service.registry.first)
                for value, own in zip(chosen, self._pickers.values(), strict=True)
            ]

        pickers = list(self._pickers)
        self.arrived.then(self.service.listing, self.visitor, self.models, **QUIET)
        self.models.change(update, [self.visitor, *pickers], pickers, **QUIET)


def _offer(choices: list[tuple[str, str]], chosen: Any, default: str | None) -> Any:
    """Drop a choice whose model has gone, and otherwise leave the value alone."""
    names = [name for _, name in choices]
    if isinstance(chosen, list):
        value: Any = [name for name in chosen if name in names]
    else:
        value = chosen if chosen in names else default
    return gr.update(choices=choices, **{} if value == chosen else {"value": value})
