"""Text tables do not depend on the batch, so one pass of the text tower can serve several steps."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from czsl_core.methods.prompts import Kind, Prompts, Words
from czsl_core.runtime.device import autocast


class HeldTables:
    """Gradients gather on detached copies, and go back through the prompts on release."""

    def __init__(
        self, prompts: Prompts, items: Mapping[Kind, Sequence[Words]], dtype: torch.dtype
    ) -> None:
        self.prompts, self.items, self.dtype = prompts, items, dtype
        self._graphs: list[Tensor] = []
        self._held: dict[Kind, Tensor] = {}

    def tables(self) -> dict[Kind, Tensor]:
        if not self._held:
            self.prompts.draw_dropout()
            # Held for long, the tower's activations would take gigabytes: compute them again.
            lean = self.prompts.settings.hold_steps > 1
            with autocast(self.prompts.backbone.device, self.dtype):
                self._graphs = [self.prompts(k, v, save_memory=lean) for k, v in self.items.items()]
            copies = (table.detach().requires_grad_() for table in self._graphs)
            self._held = dict(zip(self.items, copies, strict=True))
        return self._held

    def release(self) -> None:
        torch.autograd.backward(self._graphs, [table.grad for table in self._held.values()])
        self._graphs, self._held = [], {}
