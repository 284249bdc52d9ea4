"""The last M blocks of the image tower: a model's own copy with LoRA, or the frozen outputs."""

from collections.abc import Mapping

from torch import Tensor, nn

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.backbones.lora import add_lora, merge_lora
from czsl_core.errors import UserError
from czsl_core.methods.settings import Settings


class UpperBlocks(nn.Module):
    """Models share the backbone, so each one with LoRA changes its own copies of the blocks."""

    def __init__(self, backbone: Backbone, settings: Settings, *, keep_tokens: bool) -> None:
        super().__init__()
        if settings.blocks > backbone.depth:
            raise UserError(
                f"{backbone.name} has only {backbone.depth} blocks, not {settings.blocks}."
            )
        self.backbone, self.cut = backbone, backbone.depth - settings.blocks
        self.token_depths = tuple(range(self.cut + 1, backbone.depth + 1)) if keep_tokens else ()
        self.settings, self.has_adapters = settings, False
        self.blocks = self._copies() if settings.lora_rank else None

    @property
    def reads(self) -> tuple[int, ...]:
        return (*self.token_depths, POOLED) if self.blocks is None else (self.cut,)

    def forward(self, features: Features) -> tuple[list[Tensor], Tensor]:
        """The tokens (B, T, W) after each block, and the pooled embedding (B, D)."""
        if self.blocks is None:
            return [features[depth] for depth in self.token_depths], features[POOLED]
        tokens, outputs = features[self.cut], []
        for block in self.blocks:
            tokens = self.backbone.run_block(block, tokens)
            outputs.append(tokens)
        return outputs, self.backbone.pool(tokens)

    def start_training(self) -> None:
        """Give the copies their LoRA tensors."""
        if self.blocks is not None:
            rank, scale = self.settings.lora_rank, self.settings.lora_scale
            dropout = self.settings.lora_dropout
            add_lora(self.blocks, self._lora_layers, rank=rank, scale=scale, dropout=dropout)
            self.has_adapters = True

    def merge(self, tensors: Mapping[str, Tensor]) -> None:
        """Take plain copies with these LoRA tensors folded in, after which they cost nothing."""
        rank, scale = self.settings.lora_rank, self.settings.lora_scale
        blocks = self._copies()
        merge_lora(blocks, self._lora_layers, tensors, rank=rank, scale=scale)
        self.blocks, self.has_adapters = blocks, False

    def freeze(self) -> None:
        if self.blocks is None:
            return
        if self.has_adapters:
            self.merge({n: p for n, p in self.blocks.named_parameters() if ".lora_" in n})
        self.blocks = nn.ModuleList(map(self.backbone.for_inference, self.blocks))

    @property
    def _lora_layers(self) -> tuple[str, ...]:
        if self.settings.lora_targets == "all":
            return self.backbone.attention_layers + self.backbone.mlp_layers
        return self.backbone.attention_layers

    def _copies(self) -> nn.ModuleList:
        return nn.ModuleList(map(self.backbone.copy_block, range(self.cut, self.backbone.depth)))
