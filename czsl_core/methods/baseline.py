"""The CAMS paper's own baseline: soft prompts, and LoRA on the last M image blocks."""

from collections.abc import Mapping

from torch import Tensor

from czsl_core.backbones.base import Backbone, Features
from czsl_core.methods.base import Encoding, Method, Targets, unit
from czsl_core.methods.prompts import make_prompts
from czsl_core.methods.settings import Settings
from czsl_core.methods.upper_blocks import UpperBlocks
from czsl_core.vocabulary import Vocabulary

_TOWER = "tower.blocks."


class Baseline(Method):
    """CAMS's global branch alone. CAMS extends it, so the two share prompts and LoRA exactly."""

    def __init__(
        self,
        backbone: Backbone,
        vocabulary: Vocabulary,
        settings: Settings,
        branches: tuple[str, ...] = ("global",),
    ) -> None:
        # With a frozen tower and output offsets, the baseline is CSP, fixed temperature and all.
        tuned = settings.lora_rank > 0 or settings.words == "soft" or branches != ("global",)
        super().__init__(backbone, vocabulary, settings, learn_temperature=tuned)
        self.branches = branches
        self.tower = UpperBlocks(backbone, settings, keep_tokens=branches != ("global",))
        self.prompts = make_prompts(
            backbone,
            vocabulary,
            settings,
            learned=self.kinds,
            soft_prefixes=self.kinds,
            share_words=True,
        )

    @property
    def reads(self) -> tuple[int, ...]:
        return self.tower.reads

    def forward(self, features: Features, *, maps: bool = False) -> Encoding:
        pooled = unit(self.tower(features)[1])
        return Encoding({"global": pooled}, pooled)

    def start_training(self, targets: Targets) -> None:
        self.tower.start_training()

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """A model that is not training has no adapters to load: its LoRA is merged at once."""
        if self.settings.lora_rank and not self.tower.has_adapters:
            lora = {n.removeprefix(_TOWER): t for n, t in weights.items() if n.startswith(_TOWER)}
            self.tower.merge(lora)
            weights = {n: t for n, t in weights.items() if not n.startswith(_TOWER)}
        super().load_weights(weights)

    def freeze(self) -> None:
        self.tower.freeze()
        super().freeze()
