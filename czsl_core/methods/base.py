"""What the trainer, the evaluator and the predictor ask of a method."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.methods.fusion import fusion_terms
from czsl_core.methods.groups import AttributeGroups
from czsl_core.methods.prompts import Kind, Prompts
from czsl_core.methods.prompts.terms import cosines
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Pair, Vocabulary

Tables = Mapping[Kind, Tensor]
"""Unit text embeddings (N, D) for each kind of prompt."""
Targets = Mapping[Kind, Tensor]
"""Each photo's row (B,) in each table."""
Unknown = Mapping[Kind, Tensor]
"""Masks (B, N) of the rows that a photo's labels do not make false. No loss counts them."""
Labels = Sequence[Sequence[Pair]]
"""Each photo's labels. In a catalogue, a label's attribute or object is "" if it is unknown."""

_OUT_OF_THE_RUNNING = 50.0


def kind_of(branch: str) -> Kind:
    """The table that a branch's embedding is compared with."""
    return "attribute" if branch == "attribute" else "object" if branch == "object" else "pair"


def unit(embedding: Tensor) -> Tensor:
    return normalize(embedding.float(), dim=-1)


@dataclass(frozen=True)
class Encoding:
    branches: dict[str, Tensor]
    """One unit embedding (B, D) a branch."""
    pooled: Tensor
    """The image tower's own unit embedding (B, D), after any LoRA."""
    attention: Tensor | None = None
    """Where each latent unit looked in each block, (B, M, K, P), when maps are asked for."""
    gate: Tensor | None = None
    """How open each latent unit's gate was in each block, (B, M, K), from 0 to 1."""
    field_attention: Tensor | None = None
    """Where each field's query looked, (B, F, P): the sorted groups, and then the object."""

    def row(self, row: int) -> "Encoding":
        """One photo's part, as a batch of one."""
        part = slice(row, row + 1)
        whole = self.attention, self.gate, self.field_attention
        maps = (None if values is None else values[part] for values in whole)
        return Encoding(
            {name: e[part] for name, e in self.branches.items()}, self.pooled[part], *maps
        )


class Method(nn.Module):
    """The base class of methods.

    By default it has one pair branch on the frozen tower, and all its parameters are trained.
    """

    branches: tuple[str, ...] = ("pair",)
    warm_up_epochs = 0
    """Epochs before the whole model is training. None of them is kept if a later one exists."""
    has_closed_form = False
    """Whether `fit` trains it, in place of gradient steps on its `losses`."""
    token_photos = 0
    """How many of the training photos `fit_tokens` reads, if the method has that step."""
    prompts: Prompts
    log_scale: Tensor

    def __init__(
        self,
        backbone: Backbone,
        vocabulary: Vocabulary,
        settings: Settings,
        *,
        learn_temperature: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.vocabulary, self.settings = backbone, vocabulary, settings
        self.groups = None
        if vocabulary.groups:
            self.groups = AttributeGroups(vocabulary, backbone.embedding_width)
        log_scale = torch.tensor(math.log(backbone.logit_scale))
        if learn_temperature:
            self.log_scale = nn.Parameter(log_scale)
        else:
            self.register_buffer("log_scale", log_scale, persistent=False)

    @property
    def reads(self) -> tuple[int, ...]:
        """The frozen outputs that `forward` needs, which are what the activation cache keeps."""
        return (POOLED,)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(dict.fromkeys(map(kind_of, self.branches)))

    @property
    def fuses_probabilities(self) -> bool:
        """Whether its `terms` are probabilities, and not logits."""
        return self.settings.fusion == "probability" and len(self.branches) > 1

    def forward(self, features: Features, *, maps: bool = False) -> Encoding:
        pooled = unit(features[POOLED])
        return Encoding({self.branches[0]: pooled}, pooled)

    def pair_table(self, vocabulary: Vocabulary, ids: NDArray[np.int64]) -> Any:
        """What `logits` needs in order to score these pairs, whose words are the model's."""
        return self.prompts.pair_table(vocabulary, ids)

    def logits(
        self,
        embeddings: Mapping[str, Tensor],
        tables: Mapping[Kind, Any],
        unknown: Unknown | None = None,
    ) -> dict[str, Tensor]:
        """Scaled cosines (B, rows) of each branch whose table is given."""
        logits = {}
        for branch in self.branches:
            if (kind := kind_of(branch)) in tables:
                own = cosines(self.log_scale.exp() * embeddings[branch], tables[kind])
                if unknown:
                    floor = own.detach().amin(1, keepdim=True) - _OUT_OF_THE_RUNNING
                    own = torch.where(unknown[kind], floor, own)
                logits[branch] = own
        if self.groups is not None and "attribute" in logits:
            logits["attribute"] = self.groups(embeddings["attribute"], logits["attribute"])
        return logits

    def shortlist_scores(self, photos: Tensor, vocabulary: Vocabulary, zero_shot: Tensor) -> Tensor:
        """What ranks all pairs (B, N) for a shortlist, given the sum of their words' logits."""
        return zero_shot

    def shares(self) -> tuple[dict[str, float], float]:
        """The weight of each pair branch, and of the attribute and object branches together."""
        return {self.branches[0]: 1.0}, 0.0

    def terms(
        self, logits: Mapping[str, Tensor], attributes: Tensor, objects: Tensor
    ) -> Iterator[tuple[str, Tensor]]:
        """What adds up to each pair's score (B, N). Its words are rows of the primitive logits."""
        if len(self.branches) == 1 and self.kinds == ("pair",):
            return iter(logits.items())
        shares, primitive_share = self.shares()
        words = {"attribute": attributes, "object": objects}
        primitives = {b: (logits[b], word) for b, word in words.items() if b in logits}
        pairs = {branch: logits[branch] for branch in shares}
        return fusion_terms(self.settings.fusion, pairs, shares, primitives, primitive_share)

    def branch_probabilities(self, branch: str, logits: Tensor) -> Tensor:
        """What one branch believes on its own, from its logits (B, rows)."""
        return logits.softmax(-1)

    def fit(self, embeddings: Tensor, labels: Labels) -> None:
        """Solve a closed form, from frozen unit embeddings (N, D) and each photo's labels."""
        raise NotImplementedError

    def fit_tokens(self, read: Callable[[], Iterator[Features]], labels: Labels) -> None:
        """Learn from a sample of the photos before `fit`. `read` gives them a batch at a time."""
        raise NotImplementedError

    def losses(
        self, encoding: Encoding, tables: Tables, targets: Targets, unknown: Unknown | None = None
    ) -> dict[str, Tensor]:
        """Weighted means over the batch, which the trainer adds up."""
        smoothing = self.settings.label_smoothing
        return {
            branch: cross_entropy(logits, targets[kind_of(branch)], label_smoothing=smoothing)
            for branch, logits in self.logits(encoding.branches, tables, unknown).items()
        }

    def trained_by_losses(self) -> Iterable[tuple[str, nn.Parameter]]:
        """The parameters for the trainer's optimiser."""
        return ((name, p) for name, p in self.named_parameters() if p.requires_grad)

    def start_training(self, targets: Targets) -> None:
        """Called once, with the labels of every training photo."""

    def observe(self, photos: Tensor, encoding: Encoding) -> None:
        """Called with each piece of a step that this process ran, and the photos' positions."""

    def after_step(self, random: torch.Generator) -> None:
        """Called on every process after each step. The generator is the same on all of them."""

    def after_epoch(self) -> None:
        """Called on every process after each epoch's last step."""

    def training_state(self) -> dict[str, Tensor]:
        """What a resume needs beyond the weights."""
        return {}

    def load_training_state(self, state: Mapping[str, Tensor]) -> None:
        """Take back what `training_state` gave."""

    def weights(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint holds: no copy of the backbone's."""
        frozen = {name for name, p in self.named_parameters() if not p.requires_grad}
        return {name: t for name, t in self.state_dict().items() if name not in frozen}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load all of them or, if any is missing, extra or of another shape, none."""
        expected = {name: tensor.shape for name, tensor in self.weights().items()}
        if expected != {name: tensor.shape for name, tensor in weights.items()}:
            raise ValueError("its tensors do not match its settings")
        self.load_state_dict(weights, strict=False)

    def freeze(self) -> None:
        """Make the model final, for prediction."""
        self.eval().requires_grad_(False)
        self.prompts.freeze()
