"""Giving a trained model more words and seen pairs, while it keeps what it learned."""

from collections.abc import Mapping, Set
from dataclasses import replace

import torch
from torch import Tensor

from czsl_core.methods import FEW_SHOT, method_class
from czsl_core.methods.prompts import ComposedPrompts
from czsl_core.models.checkpoint import build_model
from czsl_core.models.model import Model
from czsl_core.scoring.pair_grid import check_words_fit, primitive_tables
from czsl_core.vocabulary import MAX_SAVED_PAIRS, Pair, Vocabulary

_PARTNERS = 6


def with_pairs(model: Model, pairs: Set[Pair], fields: Mapping[str, str]) -> Model:
    """A copy that counts these pairs as seen. A new word comes last, and starts untrained."""
    old = model.method.vocabulary
    if pairs <= old.seen:
        return model
    attributes, objects = (tuple(sorted(words)) for words in zip(*pairs, strict=True))
    words = Vocabulary.of(old.attributes + attributes, old.objects + objects, old.seen | pairs)
    check_words_fit(model, Vocabulary.of(attributes, objects))
    record = replace(
        model.record,
        attributes=words.attributes,
        objects=words.objects,
        seen_pairs=tuple(sorted(words.seen)),
        groups=_groups(model, words, fields),
    )
    if record.method == FEW_SHOT and len(words) > MAX_SAVED_PAIRS:
        record = replace(record, settings=replace(record.settings, words="summed"))
    with torch.random.fork_rng(devices=[]):
        blank = method_class(record.method)(model.backbone, record.vocabulary, record.settings)
    weights = dict(model.weights)
    for name, tensor in blank.weights().items():
        weights[name] = tensor.detach().cpu().clone()
        if (learned := model.weights.get(name)) is not None:
            weights[name][tuple(map(slice, learned.shape))] = learned
    if isinstance(model.method.prompts, ComposedPrompts):
        _fit_new_terms(model, words, weights)
    text = model.method.prompts.saved_text
    grown = build_model(model.backbone, record, weights, text, model.statistics)
    return replace(model, method=grown.method, record=record, weights=grown.weights)


def _groups(model: Model, words: Vocabulary, fields: Mapping[str, str]) -> dict[str, str]:
    """Where attributes have groups, a new one joins its column's, or the nearest attribute's."""
    old = model.method.vocabulary
    if not old.groups or words.attributes == old.attributes:
        return old.group_of
    table = primitive_tables(model.frozen, words)["attribute"]
    nearest = (table @ table[: len(old.attributes)].T).argmax(1).tolist()
    joined = {word: old.groups[at] for word, at in zip(words.attributes, nearest, strict=True)}
    return {word: fields.get(word, group) for word, group in joined.items()} | old.group_of


def _fit_new_terms(model: Model, words: Vocabulary, weights: dict[str, Tensor]) -> None:
    """A composed pair is a sum of two terms, so a new word's is what it adds to a few old ones."""
    old, embed = model.method.vocabulary, model.frozen.prompts.table
    attributes, objects = weights["prompts.attributes"], weights["prompts.objects"]

    def some(count: int) -> list[int]:
        return list(range(0, count, max(1, count // _PARTNERS)))

    for row in range(len(old.attributes), len(words.attributes)):
        partners = some(len(old.objects))
        pairs = [(words.attributes[row], old.objects[at]) for at in partners]
        attributes[row] = (embed("pair", pairs).cpu() - objects[partners]).mean(0)
    for row in range(len(old.objects), len(words.objects)):
        partners = some(len(old.attributes))
        pairs = [(old.attributes[at], words.objects[row]) for at in partners]
        objects[row] = (embed("pair", pairs).cpu() - attributes[partners]).mean(0)
