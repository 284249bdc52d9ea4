"""The last M blocks of the image tower: a model's own copy with LoRA, or the frozen outputs."""

from torch import Tensor, nn

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.errors import UserError
from czsl_core.methods.settings import Settings


class UpperBlocks(nn.Module):
    """peft changes modules in place, so each model with LoRA owns copies of its blocks."""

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
        """The patches (B, P, W) after each block, and the pooled embedding (B, D)."""
        backbone = self.backbone
        if self.blocks is None:
            return [backbone.patches(features[d]) for d in self.token_depths], features[POOLED]
        tokens, patches = features[self.cut], []
        for block in self.blocks:
            tokens = backbone.run_block(block, tokens)
            patches.append(backbone.patches(tokens))
        return patches, backbone.pool(tokens)

    def merge(self) -> None:
        """Fold LoRA into the copies' weights, after which it costs nothing."""
        for module in self.modules():
            if hasattr(module, "lora_A"):
                module.merge()  # type: ignore[operator]


def _with_lora(backbone: Backbone, cut: int, settings: Settings) -> nn.ModuleList:
    from peft import LoraConfig, inject_adapter_in_model

    layers = backbone.attention_layers
    if settings.lora_targets == "all":
        layers += backbone.mlp_layers
    config = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_rank,
        lora_dropout=settings.lora_dropout,
        target_modules=list(layers),
    )
    blocks = nn.ModuleList(backbone.copy_block(index) for index in range(cut, backbone.depth))
    inject_adapter_in_model(config, blocks)
    return blocks
