"""The text tables with which a model scores one vocabulary, computed once for all photos."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from czsl_core.methods.base import Method
from czsl_core.methods.prompts import ComposedPrompts, Kind
from czsl_core.methods.prompts.terms import ComposedTable, Table, shipped_terms
from czsl_core.models.model import Model
from czsl_core.runtime.indexing import selection
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Vocabulary

Ids = NDArray[np.int64]
Mask = NDArray[np.bool_]


def primitive_tables(method: Method, vocabulary: Vocabulary) -> dict[Kind, Tensor]:
    words: dict[Kind, tuple[str, ...]] = {
        "attribute": vocabulary.attributes,
        "object": vocabulary.objects,
    }
    return {kind: method.prompts.table(kind, [(w,) for w in words[kind]]) for kind in words}


def check_words_fit(model: Model, words: Vocabulary) -> None:
    """Refuse words whose longest prompt is too long for the text tower."""
    backbone = model.backbone
    lists = model.method.settings.templates, words.attributes, words.objects
    backbone.check_fits([max(each, key=lambda w: len(backbone.word_tokens(w))) for each in lists])


class PairGrid:
    """A vocabulary's attribute x object grid. The method scores the `learned` part of it."""

    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self.model, self.vocabulary = model, vocabulary
        self._shipped_terms = shipped_terms(model.backbone, vocabulary)
        if self._shipped_terms is None:
            check_words_fit(model, vocabulary)
        own = model.method.vocabulary if model.trained else vocabulary
        attributes, objects = set(own.attributes), set(own.objects)
        if not (vocabulary.same_words(own) or model.method.prompts.composes_pairs):
            # Among other words, an added one is better judged by the backbone.
            attributes -= set(model.record.added_attributes)
            objects -= set(model.record.added_objects)
        self.learned = Vocabulary(
            tuple(word for word in vocabulary.attributes if word in attributes),
            tuple(word for word in vocabulary.objects if word in objects),
        )
        self.has_new_words = len(self.learned) < len(vocabulary)
        # Each word's row among the learned ones, or -1 for a new word.
        self.attribute_rows = _rows(vocabulary.attributes, self.learned.attribute_index)
        self.object_rows = _rows(vocabulary.objects, self.learned.object_index)
        # Each learned word's row in the model's own tables.
        self.own_rows = {
            "attribute": _rows(self.learned.attributes, own.attribute_index),
            "object": _rows(self.learned.objects, own.object_index),
        }

    def is_learned(self, ids: Ids) -> Mask:
        attributes, objects = self.vocabulary.indices(ids)
        return (self.attribute_rows[attributes] >= 0) & (self.object_rows[objects] >= 0)

    @cached_property
    def photographed_words(self) -> tuple[Mask, Mask]:
        """Masks of the attributes and of the objects that the model has had photos of."""
        words, seen = self.vocabulary, self.model.method.vocabulary.seen
        if not self.model.trained:
            return self.attribute_rows >= 0, self.object_rows >= 0
        attributes, objects = map(list, zip(*seen, strict=True))
        if (record := self.model.record).object_field:  # A value's rows may all lack the object.
            attributes, objects = [*record.attributes], [*record.objects]
        return np.isin(words.attributes, attributes), np.isin(words.objects, objects)

    @cached_property
    def has_unphotographed_word(self) -> Mask:
        """A mask of all the pairs."""
        attributes, objects = self.photographed_words
        return ~(attributes[:, None] & objects).ravel()

    @cached_property
    def has_added_word(self) -> Mask:
        """A mask of the pairs with a word that `--from` added to the model."""
        words, record = self.vocabulary, self.model.record
        attributes = np.isin(words.attributes, record.added_attributes)
        return (attributes[:, None] | np.isin(words.objects, record.added_objects)).ravel()

    @cached_property
    def trained_words(self) -> tuple[Mask, Mask] | None:
        """Masks of the learned words that the weights trained on, if the model has others too."""
        method = self.model.method
        if self.model.record.calibration.zero_shot_weight is None:
            return None
        added = {each.pair for each in self.model.record.added_pairs if each.is_new}
        trained = method.vocabulary.with_seen(method.vocabulary.seen - added)
        masks = zip(trained.words_in_seen_pairs, self.own_rows.values(), strict=True)
        attributes, objects = (mask[rows] for mask, rows in masks)
        return None if attributes.all() and objects.all() else (attributes, objects)

    @property
    def needs_frozen(self) -> bool:
        """Whether scoring reads the FROZEN embedding, which costs a model with LoRA more blocks."""
        return self.has_new_words or self.trained_words is not None

    @property
    def embeds_new_words(self) -> bool:
        """Whether some pairs need the text tower because the model lacks one of their words."""
        return self._shipped_terms is None and (self.has_new_words or not self.model.trained)

    @property
    def needs_no_text_tower(self) -> bool:
        """Whether every pair is composed from its words, or came with the checkpoint."""
        method = self.model.method
        is_saved = method.prompts.composes_pairs or len(method.vocabulary) <= MAX_SAVED_PAIRS
        return is_saved and not self.embeds_new_words

    @cached_property
    def has_given_groups(self) -> bool:
        """Whether the vocabulary comes with groups, and they are not the built-in ones."""
        given, built_in = self.vocabulary.groups, self.model.broad_vocabulary.groups
        return bool(given) and given[: len(built_in)] != built_in

    @cached_property
    def groups(self) -> Vocabulary:
        """The vocabulary, with each attribute in the group that it or the model gives it."""
        if self.has_given_groups:
            return self.vocabulary
        return self.vocabulary.with_groups(
            self.vocabulary.group_of | self.model.method.vocabulary.group_of
        )

    def method_tables(self, ids: Ids) -> dict:
        """What the method's `logits` takes, for these learned pairs."""
        tables = dict(self.word_tables)
        if not self.model.trained:
            return {"pair": self.frozen_table(ids)}
        if "pair" in self.model.method.kinds:
            tables["pair"] = self.model.method.pair_table(self.vocabulary, ids)
        return tables

    def frozen_table(self, ids: Ids) -> Table:
        """Zero-shot's embeddings of these pairs."""
        prompts = self.model.method.prompts
        if isinstance(prompts, ComposedPrompts) and self.is_learned(ids).all():
            return prompts.frozen_pair_table(self.vocabulary, ids)
        if self._shipped_terms:
            return ComposedTable(self._shipped_terms, selection(ids, self.model.backbone.device))
        return self.model.frozen.prompts.pair_table(self.vocabulary, ids)

    @cached_property
    def word_tables(self) -> dict[Kind, Tensor]:
        """The attribute and object branches' tables, over all of the model's own words."""
        method = self.model.method
        tables = primitive_tables(method, method.vocabulary) if method.kinds != ("pair",) else {}
        return {kind: table for kind, table in tables.items() if kind in method.kinds}

    @cached_property
    def frozen_word_tables(self) -> dict[Kind, Tensor]:
        return primitive_tables(self.model.frozen, self.vocabulary)


def _rows(words: tuple[str, ...], index: dict[str, int]) -> Ids:
    return np.array([index.get(word, -1) for word in words], dtype=np.int64)
