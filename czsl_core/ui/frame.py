"""What every panel and tab is built with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import gradio as gr
from gradio.events import Dependency

from czsl_core.ui.events import Wiring
from czsl_core.ui.service import Service


@dataclass
class Frame:
    service: Service
    wiring: Wiring
    visitor: gr.BrowserState
    """A random key that the browser keeps, by which a public app knows whose things are whose."""
    tab: gr.Textbox
    """The open tab's id. Only that tab is worked out."""
    arrived: Dependency
    """The page has loaded, and the visitor has a key."""
    models: gr.Textbox
    """Changes whenever the visitor's list of models may have."""
    _pickers: list[Any] = field(default_factory=list)

    def model_picker(self, kind: Callable[..., Any], **options: Any) -> Any:
        """A dropdown or a group of boxes whose choices follow the visitor's models."""
        self._pickers.append(picker := kind(self.service.shared_choices(), **options))
        return picker

    def keep_pickers_current(self) -> None:
        def update(token: str, *chosen: Any) -> list[Any]:
            choices = self.service.choices(token)
            names = [name for _, name in choices]
            return [gr.update(choices=choices, **self._still(value, names)) for value in chosen]

        gr.on(
            self.models.change, update, [self.visitor, *self._pickers], self._pickers,
            preprocess=False, api_visibility="private", show_progress="hidden",
        )  # fmt: skip

    def _still(self, chosen: Any, names: Iterable[str]) -> dict[str, Any]:
        """Drop a choice whose model has gone, and otherwise leave the value alone."""
        if isinstance(chosen, list):
            kept = [name for name in chosen if name in names]
            return {} if kept == chosen else {"value": kept}
        return {} if chosen in names else {"value": self.service.shelf.first}
