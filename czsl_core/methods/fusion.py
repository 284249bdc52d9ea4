"""How the branches' logits become one score a pair."""

from collections.abc import Mapping

import torch
from torch import Tensor

from czsl_core.methods.settings import Fusion


def fuse(
    fusion: Fusion,
    pair_logits: Mapping[str, Tensor],
    shares: Mapping[str, float],
    primitives: list[tuple[Tensor, Tensor]],
    primitive_share: float,
) -> Tensor:
    """Scores (B, N).

    Args:
        pair_logits: each pair branch's scaled cosines, (B, N).
        shares: each pair branch's weight.
        primitives: the attribute or object logits (B, words), each with every pair's word (N,).
        primitive_share: the weight of p(a) p(o), or of its logarithm.
    """
    terms = [
        shares[branch] * (logits.softmax(-1) if fusion == "probability" else logits)
        for branch, logits in pair_logits.items()
    ]
    if primitives:
        joint = torch.stack([logits.log_softmax(-1)[:, word] for logits, word in primitives]).sum(0)
        terms.append(primitive_share * (joint if fusion == "log-product" else joint.exp()))
    return sum(terms[1:], start=terms[0])
