"""How the branches' logits become terms that add up to one score a pair."""

from collections.abc import Iterator, Mapping
from functools import reduce

from torch import Tensor

from czsl_core.methods.settings import Fusion


def fusion_terms(
    fusion: Fusion,
    pair_logits: Mapping[str, Tensor],
    shares: Mapping[str, float],
    primitives: Mapping[str, tuple[Tensor, Tensor]],
    primitive_share: float,
) -> Iterator[tuple[str, Tensor]]:
    """Each term (B, N) with its name, one at a time: in an open world, each takes megabytes.

    Args:
        pair_logits: each pair branch's scaled cosines, (B, N).
        shares: each pair branch's weight.
        primitives: the attribute or object logits (B, words), each with every pair's word (N,).
        primitive_share: the weight of p(a) p(o), or of its logarithm.
    """
    for branch, logits in pair_logits.items():
        yield branch, shares[branch] * (logits.softmax(-1) if fusion == "probability" else logits)
    of_words = (
        logits.log_softmax(-1).index_select(1, word) for logits, word in primitives.values()
    )
    if fusion == "log-product":
        for branch, log_probabilities in zip(primitives, of_words, strict=True):
            yield branch, primitive_share * log_probabilities
    elif primitives:
        yield " and ".join(primitives), primitive_share * reduce(Tensor.add_, of_words).exp()
