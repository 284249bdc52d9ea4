"""field-queries: each field of a catalogue looks at its own part of the photo.

It is CAMS's cross-attention at a size that a few hundred photos can train. For each field, and
each of two frozen blocks with RMS-normalised patch tokens x (P, W):

    attended = softmax(x q) x

A field's logits are the weighted mean of three logistic regressions, on its two attended vectors
and on the pooled embedding, plus a share of zero-shot's logit for each value.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice

import torch
from torch import Tensor, nn

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.methods.base import Encoding, Labels, Method, Unknown, unit
from czsl_core.methods.field_fitting import TokenSpace, learn_queries, regress
from czsl_core.methods.field_labels import FieldLabels, field_labels
from czsl_core.methods.prompts import Kind
from czsl_core.methods.prompts.summed import SummedPrompts
from czsl_core.methods.prompts.terms import Table
from czsl_core.methods.settings import FieldQueriesSettings
from czsl_core.vocabulary import Vocabulary

# These were chosen by cross-validation on 300 street photos, and on 600 photos of shoes.
_POOLED_VOTE, _ZERO_SHOT_WEIGHT = 0.5, 0.2
_BATCHES_FOR_STATISTICS = 6


class FieldQueries(Method):
    """Its two branches hold logits in place of embeddings, since these are far smaller."""

    branches = ("attribute", "object")
    has_closed_form = True
    settings: FieldQueriesSettings
    members: Tensor

    def __init__(
        self, backbone: Backbone, vocabulary: Vocabulary, settings: FieldQueriesSettings
    ) -> None:
        super().__init__(backbone, vocabulary, settings)
        self.groups, self.prompts = None, SummedPrompts(backbone, settings)
        self.token_photos = settings.query_photos
        self.depths = backbone.depth - max(1, backbone.depth // 6), backbone.depth
        members = nn.functional.one_hot(torch.from_numpy(vocabulary.group_indices)).T.float()
        self.register_buffer("members", members, persistent=False)  # (G, A)
        blocks, fields = len(self.depths), len(members) + 1
        self.queries = nn.Parameter(torch.zeros(blocks, fields, backbone.width))
        self.token_means = nn.Parameter(torch.zeros(blocks, backbone.width))
        counts = {"attribute": len(vocabulary.attributes), "object": len(vocabulary.objects)}
        self.on_tokens, self.on_pooled = (
            nn.ModuleDict({role: nn.Linear(width, count) for role, count in counts.items()})
            for width in (blocks * backbone.width, backbone.embedding_width)
        )
        for parameter in (*self.on_tokens.parameters(), *self.on_pooled.parameters()):
            nn.init.zeros_(parameter)

    @property
    def reads(self) -> tuple[int, ...]:
        return (*self.depths, POOLED)

    def forward(self, features: Features, *, maps: bool = False) -> Encoding:
        # The regressions sum many small differences, which half precision would round away.
        with torch.autocast(self.queries.device.type, enabled=False):
            pooled, (attended, attention) = unit(features[POOLED]), self._attend(features)
            attended = attended.flatten(2)
            of_groups = self.on_tokens["attribute"](attended[:, :-1])  # (B, G, A)
            logits = {
                "attribute": (of_groups * self.members).sum(1),
                "object": self.on_tokens["object"](attended[:, -1]),
            }
            branches = {role: own + self.on_pooled[role](pooled) for role, own in logits.items()}
        return Encoding(branches, pooled, field_attention=attention if maps else None)

    def logits(
        self,
        embeddings: Mapping[str, Tensor],
        tables: Mapping[Kind, Table],
        unknown: Unknown | None = None,
    ) -> dict[str, Tensor]:
        """Each value's log-probability within its own field."""
        attributes = embeddings["attribute"]
        totals = (attributes[:, None] + self.members.log()).logsumexp(-1)  # (B, G)
        return {
            "attribute": attributes - totals @ self.members,
            "object": embeddings["object"].log_softmax(-1),
        }

    def branch_probabilities(self, branch: str, logits: Tensor) -> Tensor:
        return logits.exp()

    def shares(self) -> tuple[dict[str, float], float]:
        return {}, 1.0

    @torch.no_grad()
    def fit_tokens(self, read: Callable[[], Iterator[Features]], labels: Labels) -> None:
        """The photos are read twice, so that only a small projection of each stays in memory."""
        fields, spaces = self._fields(labels), self._token_spaces(read)
        projected = [
            [space.project(x) for space, x in zip(spaces, self._tokens(batch), strict=True)]
            for batch in read()
        ]
        for at, space in enumerate(spaces):
            tokens = torch.cat([batch[at] for batch in projected])
            self.queries[at] = learn_queries(tokens, fields) @ space.axes.T
            self.token_means[at] = space.mean
        attended = torch.cat([self._attend(batch)[0] for batch in read()])  # (N, F, M, W)
        for number, field in enumerate(fields):
            solved = [
                regress(attended[:, number, at], space.deviation, field)
                for at, space in enumerate(spaces)
            ]
            weights, biases = zip(*solved, strict=True)
            _set_rows(self.on_tokens, field, torch.cat(weights, 1), torch.stack(biases).sum(0))

    @torch.no_grad()
    def fit(self, embeddings: Tensor, labels: Labels) -> None:
        """The pooled regression reads every photo, so its vote grows beyond the sample's size."""
        vote = _POOLED_VOTE * max(1, len(labels) / self.token_photos) ** 0.5
        votes = vote + len(self.depths)
        deviation = embeddings.var(0, correction=0).mean().sqrt().clamp_min(1e-6)
        words = {"attribute": self.vocabulary.attributes, "object": self.vocabulary.objects}
        for field in self._fields(labels):
            weight, bias = regress(embeddings, deviation, field)
            names = [(words[field.role][at],) for at in field.words.tolist()]
            zero_shot = self.backbone.logit_scale * self.prompts.table(field.role, names)
            weight = vote / votes * weight + _ZERO_SHOT_WEIGHT * zero_shot
            _set_rows(self.on_pooled, field, weight, vote / votes * bias)
        for parameter in self.on_tokens.parameters():
            parameter.div_(votes)

    def _fields(self, labels: Labels) -> list[FieldLabels]:
        fields = field_labels(self.vocabulary, labels)
        return [field._replace(stated=field.stated.to(self.queries.device)) for field in fields]

    def _token_spaces(self, read: Callable[[], Iterator[Features]]) -> list[TokenSpace]:
        batches = map(self._tokens, islice(read(), _BATCHES_FOR_STATISTICS))
        thinned = [[TokenSpace.thin(tokens) for tokens in batch] for batch in batches]
        return [TokenSpace.of(torch.cat(block)) for block in zip(*thinned, strict=True)]

    def _tokens(self, features: Features) -> list[Tensor]:
        """Each block's patch tokens (B, P, W), scaled to a root mean square of 1."""
        patches = (self.backbone.patches(features[depth]).float() for depth in self.depths)
        length = self.backbone.width**0.5
        return [x * (length / x.norm(dim=-1, keepdim=True).clamp_min(1e-6)) for x in patches]

    def _attend(self, features: Features) -> tuple[Tensor, Tensor]:
        """The centred attended vectors (B, F, M, W), and the blocks' mean attention (B, F, P)."""
        attended, attention = [], []
        for tokens, queries in zip(self._tokens(features), self.queries, strict=True):
            attention.append((tokens @ queries.T).transpose(1, 2).softmax(-1))
            attended.append(attention[-1] @ tokens)
        return torch.stack(attended, 2) - self.token_means, torch.stack(attention).mean(0)


def _set_rows(layers: nn.ModuleDict, field: FieldLabels, weight: Tensor, bias: Tensor) -> None:
    for parameter, values in zip(layers[field.role].parameters(), (weight, bias), strict=True):
        parameter[field.words] = values
