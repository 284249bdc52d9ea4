"""CDS-CZSL (Li, Liu, Chen and Yao, 2024): context-based and diversity-driven specificity."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from czsl_core.backbones.base import POOLED, Backbone, Features
from czsl_core.methods.base import Encoding, Method, Tables, Targets, Unknown, unit
from czsl_core.methods.cds_settings import CdsSettings
from czsl_core.methods.projection import Projection, head_width
from czsl_core.methods.prompts import LearnedPrompts, make_prompts
from czsl_core.methods.specificity import ObjectClusters, SpecificityLearner, standardise
from czsl_core.runtime import processes
from czsl_core.runtime.optimizer_state import flatten_optimizer, restore_optimizer
from czsl_core.vocabulary import Vocabulary

_LEARNER_WIDTH, _LEARNER_LR = 128, 1e-3


class Adapter(nn.Module):
    """Eq. 5. Attention over one vector is only a linear map, so this reads the patches."""

    def __init__(self, backbone: Backbone, settings: CdsSettings) -> None:
        super().__init__()
        width = head_width(settings, backbone.width, "heads")
        self.norm = nn.LayerNorm(backbone.width)
        self.narrow = nn.Linear(backbone.width, width) if settings.width else nn.Identity()
        self.attention = nn.MultiheadAttention(
            width, settings.heads, settings.attention_dropout, batch_first=True
        )
        self.projection = Projection(width, backbone.embedding_width, settings)

    def forward(self, patches: Tensor, pooled: Tensor) -> Tensor:
        tokens = self.narrow(self.norm(patches))
        # Asking for the weights avoids the fused kernel, whose bfloat16 gradient is slow on a CPU.
        read, _ = self.attention(tokens, tokens, tokens, average_attn_weights=False)
        return self.projection((tokens + read).mean(1), pooled)


def penalise(log_probability: Tensor, penalty: Tensor) -> Tensor:
    """Eq. 12 as log(p^2 / (p + penalty)).

    That is p - penalty while p is the larger. Unlike the difference it stays above zero, and
    its gradient grows for the hardest photos, where a clamp would remove it.
    """
    return 2 * log_probability - torch.logaddexp(log_probability, penalty.log())


class Cds(Method):
    settings: CdsSettings
    prompts: LearnedPrompts
    co_cluster_counts: Tensor

    def __init__(self, backbone: Backbone, vocabulary: Vocabulary, settings: CdsSettings) -> None:
        super().__init__(backbone, vocabulary, settings)
        primitives = ("attribute", "object") if "a" in settings.branches else ()
        self.branches = ("composition", *primitives)
        self.specificity = settings.specificity if primitives else "none"
        self.prompts = make_prompts(  # Only the pair prompt is fully soft.
            backbone,
            vocabulary,
            settings,
            learned=self.kinds,
            soft_prefixes=["pair"],
            attribute_suffix=("object",),
        )
        self.adapters = nn.ModuleDict({name: Adapter(backbone, settings) for name in primitives})
        if self.specificity == "learned":
            word_width = self.prompts.words["object"].shape[1]
            self.learner = SpecificityLearner(word_width, _LEARNER_WIDTH)
        elif self.specificity == "diversity":
            # Each attribute's co-clustered draws, and all its draws.
            self.register_buffer("co_cluster_counts", torch.zeros(2, len(vocabulary.attributes)))
        self.warm_up_epochs = int(self.specificity != "none")
        self.clusters: ObjectClusters | None = None
        self._observed: list[tuple[Tensor, Tensor]] = []

    @property
    def reads(self) -> tuple[int, ...]:
        return (self.backbone.depth, POOLED) if self.adapters else (POOLED,)

    def forward(self, features: Features, *, maps: bool = False) -> Encoding:
        pooled = unit(features[POOLED])
        branches = {"composition": pooled}  # Eq. 1
        for branch, adapter in self.adapters.items():
            branches[branch] = adapter(self.backbone.patches(features[self.backbone.depth]), pooled)
        return Encoding(branches, pooled)

    def shares(self) -> tuple[dict[str, float], float]:
        settings = self.settings
        if settings.fusion == "log-product":
            return {"composition": 1.0}, settings.primitive_weight
        return {"composition": settings.alpha}, 1 - settings.alpha  # Eq. 17

    def losses(
        self, encoding: Encoding, tables: Tables, targets: Targets, unknown: Unknown | None = None
    ) -> dict[str, Tensor]:
        """Eq. 16's first sum. The penalty exists here alone, so inference never sees it."""
        if not self.adapters:
            return super().losses(encoding, tables, targets, unknown)
        logits = self.logits(encoding.branches, tables, unknown)
        pair, attribute, object_ = (  # Eq. 2, 6 and 7, at the true label
            logits[branch].log_softmax(-1).gather(1, targets[kind][:, None])[:, 0]
            for branch, kind in zip(self.branches, self.kinds, strict=True)
        )
        penalty = self._penalty(targets) / len(tables["attribute"])
        primitive = penalise(attribute, penalty) + object_
        shares = pair.new_tensor([self.settings.alpha, 1 - self.settings.alpha]).log()
        refined = torch.logaddexp(shares[0] + pair, shares[1] + primitive)  # Eq. 14
        losses = {
            "base": -pair.mean(),  # Eq. 3
            "primitive": -primitive.mean(),  # Eq. 13
            "refine": -refined.mean(),  # Eq. 15
        }
        if smoothing := self.settings.label_smoothing:
            spread = torch.stack([each.log_softmax(-1).mean() for each in logits.values()]).sum()
            losses["smoothing"] = smoothing * ((pair + attribute + object_).mean() - spread)
        if self.specificity != "none":
            losses["denoise"] = self.denoising_loss(
                encoding.branches["object"], tables["attribute"]
            )
        return losses

    def denoising_loss(self, objects: Tensor, attribute_table: Tensor) -> Tensor:
        """Eq. 8 and 9: the object embedding should say nothing of the attribute."""
        guess = (self.log_scale.exp() * objects @ attribute_table.detach().T).softmax(-1)
        return (1 / len(attribute_table) - guess).square().mean()

    @torch.no_grad()
    def pair_specificity(self, vocabulary: Vocabulary) -> Tensor:
        """The specificity (A, O) of any words, from 0 to 1; NaN where DDS has no count."""
        if self.specificity == "learned":
            return self.learner.grid(*self._words(vocabulary))
        rates = dict(zip(self.vocabulary.attributes, self._rates().tolist(), strict=True))
        by_attribute = torch.tensor([rates.get(word, torch.nan) for word in vocabulary.attributes])
        return by_attribute[:, None].expand(-1, len(vocabulary.objects))

    def _words(self, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        vectors, own = self.prompts.word_vectors, self.vocabulary
        attributes, objects = vectors("attribute", own.attributes), vectors("object", own.objects)
        if vocabulary is own:
            return standardise(attributes, attributes), standardise(objects, objects)
        return (
            standardise(vectors("attribute", vocabulary.attributes), attributes),
            standardise(vectors("object", vocabulary.objects), objects),
        )

    def _rates(self) -> Tensor:
        together, drawn = self.co_cluster_counts
        return (together + 1) / (drawn + 2)

    @torch.no_grad()
    def _penalty(self, targets: Targets) -> Tensor:
        if self.clusters is None or not self.clusters.fitted:
            return self.log_scale.new_zeros(len(targets["pair"]))
        if self.specificity == "diversity":
            return self._rates()[targets["attribute"]]
        return self._learner_logits(targets["attribute"], targets["object"]).sigmoid()

    def _learner_logits(self, attribute_rows: Tensor, object_rows: Tensor) -> Tensor:
        attributes, objects = self._words(self.vocabulary)
        return self.learner(attributes[attribute_rows], objects[object_rows])

    def trained_by_losses(self) -> Iterable[tuple[str, nn.Parameter]]:
        return (item for item in super().trained_by_losses() if not item[0].startswith("learner."))

    def start_training(self, targets: Targets) -> None:
        if self.specificity != "none":
            width, objects = self.backbone.embedding_width, len(self.vocabulary.objects)
            self.clusters = ObjectClusters(targets["attribute"], targets["object"], width, objects)
        if self.specificity == "learned":
            self.learner_optimizer = torch.optim.Adam(self.learner.parameters(), _LEARNER_LR)

    def observe(self, photos: Tensor, encoding: Encoding) -> None:
        if self.clusters:
            self._observed.append((photos, encoding.branches["object"].detach().cpu()))

    def after_step(self, random: torch.Generator) -> None:
        """Section 3.5's other two turns: the k-means step, then Eq. 16's second minimum.

        Every process takes them on the whole batch, so that all keep the same clusters.
        """
        if not self.clusters:
            return
        photos, embeddings = map(torch.cat, zip(*processes.gather(self._observed), strict=True))
        self._observed = []
        self.clusters.embeddings[photos] = embeddings
        if not self.clusters.fitted:
            return
        self.clusters.update(photos)
        device = self.backbone.device
        together = self.clusters.co_clustered(photos, random).to(device)
        attributes = self.clusters.attributes[photos].to(device)
        if self.specificity == "diversity":
            # Counts fade over an epoch, to follow the clusters and to stay within float16.
            self.co_cluster_counts *= 1 - len(photos) / len(self.clusters.embeddings)
            drawn = torch.ones_like(together)
            self.co_cluster_counts.index_add_(1, attributes, torch.stack([together, drawn]))
            return
        logits = self._learner_logits(attributes, self.clusters.objects[photos].to(device))
        self.learner_optimizer.zero_grad()
        binary_cross_entropy_with_logits(logits, together).backward()  # Eq. 11
        self.learner_optimizer.step()

    def after_epoch(self) -> None:
        if self.clusters and not self.clusters.fitted:
            self.clusters.fit(self.settings.seed)

    def training_state(self) -> dict[str, Tensor]:
        state = self.clusters.state() if self.clusters else {}
        if self.specificity == "learned":
            state |= flatten_optimizer(self.learner_optimizer)
        return state

    def load_training_state(self, state: Mapping[str, Tensor]) -> None:
        if self.clusters:
            self.clusters.load_state(state)
        if self.specificity == "learned":
            restore_optimizer(self.learner_optimizer, state)
