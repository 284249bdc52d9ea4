"""How the branches' logits become one score a pair."""

from collections.abc import Iterator, Mapping
from functools import reduce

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

    def terms() -> Iterator[Tensor]:
        for branch, logits in pair_logits.items():
            yield shares[branch] * (logits.softmax(-1) if fusion == "probability" else logits)
        if primitives:
            joint = _total(each.log_softmax(-1).index_select(1, word) for each, word in primitives)
            yield primitive_share * (joint if fusion == "log-product" else joint.exp())

    return _total(terms())


def _total(terms: Iterator[Tensor]) -> Tensor:
    """Summed in place as they come: in an open world, each takes tens of megabytes."""
    return reduce(Tensor.add_, terms)
