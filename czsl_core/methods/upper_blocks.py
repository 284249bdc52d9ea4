"""The last M blocks of the image tower: a model's own copy with LoRA, or the frozen outputs."""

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
        self.blocks = _with_lora(backbone, self.cut, settings) if settings.lora_rank else None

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

    def merge(self) -> None:
        """Fold LoRA into the copies' weights, after which it costs nothing."""
        if self.blocks is not None:
            merge_lora(self.blocks)
            self.blocks = nn.ModuleList(map(self.backbone.for_inference, self.blocks))


def _with_lora(backbone: Backbone, cut: int, settings: Settings) -> nn.ModuleList:
    layers = backbone.attention_layers
    if settings.lora_targets == "all":
        layers += backbone.mlp_layers
    blocks = nn.ModuleList(backbone.copy_block(index) for index in range(cut, backbone.depth))
    add_lora(
        blocks,
        layers,
        rank=settings.lora_rank,
        scale=settings.lora_scale,
        dropout=settings.lora_dropout,
    )
    return blocks
