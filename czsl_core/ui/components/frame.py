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
    _following: set[Any] = field(default_factory=set)

    def model_picker(
        self, kind: Callable[..., Any], *, own: bool = False, newest: bool = False, **options: Any
    ) -> Any:
        """A dropdown or a group of boxes whose choices follow the visitor's models.

        With `newest` it turns to the visitor's newest model whenever their models change. With
        `own` it does so too, and lists only theirs.
        """
        picker = kind([] if own else self.service.shared_choices(), **options)
        self._pickers[picker] = own
        if newest:
            self._following.add(picker)
        return picker

    def picker_in(self, tab: str) -> Any:
        """The first model picker of a tab that is already built."""
        return next(picker for picker in self._pickers if _is_inside(picker, tab))

    def keep_pickers_current(self) -> None:
        def update(token: str, *chosen: Any) -> list[Any]:
            every, owned = self.service.choices(token), self.service.own_choices(token)
            newest = owned[-1][1] if owned else None
            updates = []
            for value, (picker, own) in zip(chosen, self._pickers.items(), strict=True):
                if own:
                    updates.append(gr.update(choices=owned, value=newest))
                elif newest and picker in self._following:
                    updates.append(gr.update(choices=every, value=newest))
                else:
                    updates.append(_offer(every, value, self.service.registry.first))
            return updates

        pickers = list(self._pickers)
        self.arrived.then(self.service.listing, self.visitor, self.models, **QUIET)
        self.models.change(update, [self.visitor, *pickers], pickers, **QUIET)


def _offer(choices: list[tuple[str, str]], chosen: Any, default: str) -> Any:
    """Drop a choice whose model has gone, and otherwise leave the value alone."""
    names = [name for _, name in choices]
    if isinstance(chosen, list):
        value: Any = [name for name in chosen if name in names]
    else:
        value = chosen if chosen in names else default
    if value == chosen:
        return gr.update(choices=choices)
    return gr.update(choices=choices, value=value)


def _is_inside(block: Any, elem_id: str) -> bool:
    while block is not None and getattr(block, "elem_id", None) != elem_id:
        block = block.parent
    return block is not None
