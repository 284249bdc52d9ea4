"""What a model needs in order to score one vocabulary, computed once for all photos."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.methods.base import Method
from czsl_core.methods.prompts import ComposedPrompts, Kind
from czsl_core.methods.prompts.terms import ComposedTable, Table, WordTerms, shipped_terms
from czsl_core.models.model import FROZEN, TOWER, Embeddings, Model
from czsl_core.runtime.indexing import selection
from czsl_core.scoring.classifier import PairClassifier
from czsl_core.scoring.prior import log_prior, object_log_prior
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Vocabulary

Ids = NDArray[np.int64]


def primitive_tables(method: Method, vocabulary: Vocabulary) -> dict[Kind, Tensor]:
    words: dict[Kind, tuple[str, ...]] = {
        "attribute": vocabulary.attributes,
        "object": vocabulary.objects,
    }
    return {kind: method.prompts.table(kind, [(w,) for w in words[kind]]) for kind in words}


class PairGrid:
    """A vocabulary's attribute x object grid, split into the model's own words and new ones."""

    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self.model, self.vocabulary = model, vocabulary
        own = model.method.vocabulary if model.trained else vocabulary
        self.is_broad = vocabulary.same_words(broad_vocabulary())
        if not (self.is_broad and self._shipped_terms):
            self._check_length()
        self.learned = Vocabulary(
            tuple(word for word in vocabulary.attributes if word in own.attribute_index),
            tuple(word for word in vocabulary.objects if word in own.object_index),
        )
        # Each word's row among the learned ones, or -1 for a new word.
        self.attribute_rows = _rows(vocabulary.attributes, self.learned.attribute_index)
        self.object_rows = _rows(vocabulary.objects, self.learned.object_index)
        self.has_new_words = len(self.learned) < len(vocabulary)
        # Each learned word's row in the model's own tables.
        self.own_rows = {
            "attribute": _rows(self.learned.attributes, own.attribute_index),
            "object": _rows(self.learned.objects, own.object_index),
        }

    def _check_length(self) -> None:
        backbone, words = self.model.backbone, self.vocabulary
        lists = self.model.method.settings.templates, words.attributes, words.objects
        backbone.check_fits(
            [max(each, key=lambda w: len(backbone.word_tokens(w))) for each in lists]
        )

    @cached_property
    def trained_words(self) -> tuple[Tensor, Tensor] | None:
        """Masks of the learned attributes and objects with training photos, if some had none."""
        method = self.model.method
        if not isinstance(method.prompts, ComposedPrompts):
            return None
        added = {each.pair for each in self.model.record.added_pairs if each.is_new}
        trained = method.vocabulary.with_seen(method.vocabulary.seen - added)
        masks = zip(trained.words_in_seen_pairs, self.own_rows.values(), strict=True)
        attributes, objects = (torch.from_numpy(mask[rows]) for mask, rows in masks)
        device = self.model.backbone.device
        return (
            None
            if attributes.all() and objects.all()
            else (attributes.to(device), objects.to(device))
        )

    @property
    def blends_zero_shot(self) -> bool:
        return self.has_new_words or self.model.record.calibration.trust < 1

    @property
    def needs_frozen(self) -> bool:
        """Whether scoring reads the FROZEN embedding, which costs a model with LoRA more blocks."""
        has_classifier = self.model.record.calibration.classifier is not None
        return self.blends_zero_shot or has_classifier or self.trained_words is not None

    @cached_property
    def classifier(self) -> PairClassifier | None:
        """The linear classifier, if it has a share of the scores."""
        model, fitted = self.model, self.model.record.calibration
        if fitted.classifier is None or model.statistics is None or fitted.trust == 1:
            return None
        names = model.backbone.logit_scale * model.frozen.prompts.table(
            "pair", model.statistics.pairs
        )
        return PairClassifier(model.statistics, self.vocabulary, fitted.classifier, names)

    @property
    def needs_no_text_tower(self) -> bool:
        """Whether every pair is composed or came with the checkpoint, so that all can be scored."""
        method, composed = self.model.method, self.is_broad and bool(self._shipped_terms)
        if not self.model.trained:
            return composed
        saved = (
            isinstance(method.prompts, ComposedPrompts) or len(method.vocabulary) <= MAX_SAVED_PAIRS
        )
        return saved and (composed or not self.has_new_words)

    @cached_property
    def groups(self) -> Vocabulary:
        """The vocabulary, with each attribute in the group that it or the model gives it."""
        return self.vocabulary.with_groups(
            self.vocabulary.group_of | self.model.method.vocabulary.group_of
        )

    @cached_property
    def prior(self) -> Tensor | None:
        """Each pair's log-plausibility. Words that a user chose are never held against a pair."""
        own = self.model.method.vocabulary if self.model.record.calibration.prior_weight else None
        broad = broad_vocabulary()
        if self.vocabulary.attributes not in ((own or broad).attributes, broad.attributes):
            return None
        prior = log_prior(self.model.frozen, self.vocabulary)
        if self.vocabulary.objects[: len(broad.objects)] == broad.objects:
            # Objects that were added to a model of the broad words come last, and have no prior.
            prior = prior + pad(object_log_prior(), (0, prior.shape[1] - len(broad.objects))).to(
                prior
            )
        return prior.flatten()

    def frozen_table(self, ids: Ids) -> Table:
        """Zero-shot's embeddings of these pairs."""
        prompts = self.model.method.prompts
        if isinstance(prompts, ComposedPrompts) and not self.has_new_words:
            return prompts.frozen_pair_table(self.vocabulary, ids)
        if self.is_broad and self._shipped_terms:
            return ComposedTable(self._shipped_terms, selection(ids, self.model.backbone.device))
        return self.model.frozen.prompts.pair_table(self.vocabulary, ids)

    @cached_property
    def _shipped_terms(self) -> WordTerms | None:
        return shipped_terms(self.model.backbone, broad_vocabulary())

    @cached_property
    def word_tables(self) -> dict[Kind, Tensor]:
        """The attribute and object branches' tables, over all of the model's own words."""
        method = self.model.method
        tables = primitive_tables(method, method.vocabulary) if method.kinds != ("pair",) else {}
        return {kind: table for kind, table in tables.items() if kind in method.kinds}

    @cached_property
    def _frozen_word_tables(self) -> dict[Kind, Tensor]:
        return primitive_tables(self.model.frozen, self.vocabulary)

    def shortlist_scores(self, embeddings: Embeddings) -> Tensor:
        """Attribute score plus object score, (B, all pairs): it needs no pair's embedding."""
        if self.blends_zero_shot or len(self.word_tables) < 2:
            image = embeddings[FROZEN if self.needs_frozen else TOWER]
            cosines = [image @ table.T for table in self._frozen_word_tables.values()]
        else:
            cosines = [
                embeddings[kind] @ table[self.own_rows[kind]].T
                for kind, table in self.word_tables.items()
            ]
        attribute, object_ = (self.model.backbone.logit_scale * cosine for cosine in cosines)
        scores = (attribute[:, :, None] + object_[:, None, :]).flatten(1)
        if self.classifier:
            ids = torch.arange(len(self.vocabulary), device=scores.device)
            scores = self.classifier(embeddings[FROZEN], ids, scores / 2)
        return scores if self.prior is None else scores + self.prior

    def is_learned(self, ids: Ids) -> NDArray[np.bool_]:
        attributes, objects = self.vocabulary.indices(ids)
        return (self.attribute_rows[attributes] >= 0) & (self.object_rows[objects] >= 0)

    def is_embedded(self, ids: Ids) -> NDArray[np.bool_]:
        """Which pairs can be scored without running the text tower."""
        own, frozen = self.model.method.prompts, self.model.frozen.prompts
        pairs = zip(self.vocabulary.pairs(ids), self.is_learned(ids), strict=True)
        embedded = [
            (not learned or own.is_embedded("pair", pair))
            and (not self.blends_zero_shot or frozen.is_embedded("pair", pair))
            for pair, learned in pairs
        ]
        return np.array(embedded, dtype=bool)


def _rows(words: tuple[str, ...], index: dict[str, int]) -> Ids:
    return np.array([index.get(word, -1) for word in words], dtype=np.int64)
