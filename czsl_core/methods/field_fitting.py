"""Learning field-queries' attention queries and logistic regressions."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from czsl_core.methods.field_labels import FieldLabels

# A query is learned among the tokens' first principal components. That is ten times faster than
# among all their channels, and overfits less.
_COMPONENTS, _TOKEN_STRIDE = 64, 3
_QUERY_STEPS, _QUERY_RATE, _QUERY_PENALTY = 15, 0.02, 0.05
# The L2 penalty beside the mean loss. From `_FEW_PHOTOS` on, it falls as a fixed prior's would.
_PENALTY, _FEW_PHOTOS = 0.05, 240
_BIAS_PENALTY, _REGRESSION_STEPS = 1e-4, 25


@dataclass(frozen=True)
class TokenSpace:
    """How one block's tokens are spread."""

    mean: Tensor
    deviation: Tensor
    """(W,) each channel's standard deviation."""
    axes: Tensor
    """(W, K) from a centred token to the principal components of the standardised ones."""

    @staticmethod
    def thin(tokens: Tensor) -> Tensor:
        """Subsample tokens (B, P, W) to as many (T, W) as `of` needs."""
        return tokens.flatten(0, 1)[::_TOKEN_STRIDE].clone()

    @classmethod
    def of(cls, tokens: Tensor) -> "TokenSpace":
        mean, deviation = tokens.mean(0), tokens.std(0, correction=0).clamp_min(1e-3)
        standard = (tokens - mean) / deviation
        components = torch.linalg.eigh((standard.T @ standard).cpu()).eigenvectors
        return cls(mean, deviation, components[:, -_COMPONENTS:].to(tokens) / deviation[:, None])

    def project(self, tokens: Tensor) -> Tensor:
        return tokens @ self.axes - self.mean @ self.axes


@torch.enable_grad()
def learn_queries(tokens: Tensor, fields: Sequence[FieldLabels]) -> Tensor:
    """A query (F, K) for each field, from projected tokens (N, P, K).

    Each is trained together with a linear classifier of what it attends to, which is then dropped.
    """
    targets = [field.targets for field in fields]
    queries = tokens.new_zeros(len(fields), tokens.shape[-1], requires_grad=True)
    weights = [tokens.new_zeros(t.shape[1], tokens.shape[-1], requires_grad=True) for t in targets]
    biases = [_log_counts(own).requires_grad_() for own in targets]
    optimizer = torch.optim.Adam([queries, *weights, *biases], _QUERY_RATE, betas=(0.8, 0.99))
    keys = tokens.transpose(1, 2).contiguous()
    for _ in range(_QUERY_STEPS):
        attended = (queries.expand(len(keys), -1, -1) @ keys).softmax(-1) @ tokens  # (N, F, K)
        loss = _QUERY_PENALTY * queries.square().sum()
        for parts in zip(attended.unbind(1), weights, biases, targets, strict=True):
            loss = loss + _loss(*parts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return queries.detach()


@torch.enable_grad()
def regress(features: Tensor, deviation: Tensor, field: FieldLabels) -> tuple[Tensor, Tensor]:
    """A logistic regression's weight (V, D) and bias (V,), from the photos that label the field.

    The penalty applies to the features (N, D) once they are divided by `deviation`.
    """
    is_labelled = field.stated.any(1)
    features, targets = features[is_labelled], field.targets[is_labelled]
    mean = features.sum(0) / max(1, len(features))
    standard = (features - mean) / deviation
    weight = features.new_zeros(targets.shape[1], features.shape[1], requires_grad=True)
    bias = _log_counts(targets).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_REGRESSION_STEPS, history_size=8, line_search_fn="strong_wolfe"
    )

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        loss = _loss(standard, weight, bias, targets) + _BIAS_PENALTY * bias.square().sum()
        loss.backward()
        return loss

    optimizer.step(evaluate)
    unscaled = weight.detach() / deviation
    return unscaled, bias.detach() - unscaled @ mean


def _log_counts(targets: Tensor) -> Tensor:
    counts = (targets.sum(0) + 0.5).log()
    return counts - counts.mean()


def _loss(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy of the labelled photos, with the weight's penalty."""
    photos = targets.sum().clamp_min(1)
    cross_entropy = -(targets * torch.addmm(bias, features, weight.T).log_softmax(1)).sum() / photos
    return cross_entropy + _PENALTY * (_FEW_PHOTOS / photos).clamp_max(1) * weight.square().sum()
