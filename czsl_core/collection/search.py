"""Ranking a folder's photos by a text query, or by similarity to a photo."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from czsl_core.collection.index import Encoder, Index, build_index, likeliest_objects, list_folder
from czsl_core.collection.query import Query, Spellings, parse_query
from czsl_core.data.broad_words import broad_vocabulary, broad_words
from czsl_core.data.images import PhotoSource
from czsl_core.data.wording import encodable
from czsl_core.errors import UserError
from czsl_core.models.lookup import DEFAULT_MODEL, load_model
from czsl_core.predictor import Predictor
from czsl_core.runtime.device import exclusive
from czsl_core.scoring.focus import describes_appearance
from czsl_core.vocabulary import Pair, Vocabulary, clean_words

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

Role = Literal["attribute", "object"]

TRAINED_SHARE = 0.75
"""The trained model's share of a word's log-probability. The frozen backbone has the rest."""
WITHIN_GROUP = 0.5
"""How far an attribute competes only in its own group, since a dented car may also be red."""
_ROWS_SORTED_AT_ONCE = 2_048


def search(
    folder: str | Path,
    query: str | None = None,
    *,
    attribute: str | None = None,
    object: str | None = None,
    like: PhotoSource | None = None,
    model: str | Path | Predictor = DEFAULT_MODEL,
    top_k: int | None = None,
    backbone: str | None = None,
    fast: bool | None = None,
) -> "DataFrame":
    """The folder's photos with the best first, as a frame with the columns `image` and `score`.

    Args:
        query: a pair such as "rusty car", an attribute, an object, or free text.
        attribute, object: in place of a query, the words with their roles spelled out.
        like: find photos similar to this one. With words as well, both must hold.
        top_k: how many photos to give. By default, all of them.
    """
    from pandas import DataFrame

    has_roles = attribute is not None or object is not None
    if has_roles and query is not None:
        raise UserError("Give either a query, or an attribute and an object: not both.")
    if not has_roles and query is None and like is None:
        raise UserError(
            "There is nothing to search for: give a text query, or a photo to find similar ones.",
            hint='For example: czsl search FOLDER "rusty car", or --like PHOTO.',
        )
    if top_k is not None and top_k < 1:
        raise UserError(f"top-k is {top_k}: ask for at least 1.")
    photos = list_folder(folder)
    if isinstance(model, Predictor):
        loaded = model.model
    else:
        loaded = load_model(model, backbone=backbone, fast=fast)

    # Faults in the question are found before the folder takes minutes to index.
    wanted, example = None, None
    if has_roles:
        attributes = clean_words(attribute, "attribute") if attribute is not None else ()
        wanted = Query.of(attributes, clean_words([object], "object")[0] if object else None)
    elif query is not None:
        wanted = read_query(query, loaded.method.vocabulary)
    if wanted:
        loaded.backbone.check_fits(["a photo of", wanted.text])
        log.info("Searching for %s.", wanted.describe())
    if like is not None:
        example = Encoder(loaded).embedding(like)

    searcher = Searcher(build_index(loaded, photos))
    rows, scores = searcher.rank(wanted, example)
    images = [encodable(searcher.index.photos[row]) for row in rows[:top_k].tolist()]
    return DataFrame({"image": images, "score": scores[:top_k].numpy()})


def read_query(typed: str, *own: Vocabulary) -> Query:
    """Parse with the built-in vocabulary, and those of a model or a collection."""

    def spellings(role: Role) -> Spellings:
        known = (word for each in (broad_vocabulary(), *own) for word in _words(each, role))
        return broad_words().synonyms[role] | {word: word for word in known}

    return parse_query(typed, spellings("attribute"), spellings("object"))


class Searcher:
    """Scores one index. A photo's score depends on it and the query, never on the other photos.

    A cosine says little across photos: some photos are close to every text. So each word is scored
    by its probability against the built-in vocabulary's other words, and a query by the geometric
    mean of its words' probabilities, which is low as soon as one of them is.
    """

    def __init__(self, index: Index) -> None:
        self.index, self._scale = index, index.model.backbone.logit_scale
        self._log_totals: dict[Role, Tensor] = {}
        for role in ("attribute", "object"):
            table = self._table(role, _words(broad_vocabulary(), role))
            totals = [(self._scale * chunk @ table.T).logsumexp(1) for chunk in index.chunks()]
            self._log_totals[role] = torch.cat(totals)

    def rank(
        self,
        query: Query | None,
        example: Tensor | None = None,
        labels: Mapping[Path, Sequence[Pair]] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The index's rows with the best first, and their scores from 0 to 1.

        A photo whose label has the query's words fits them for certain, whatever the model sees.
        """
        scores = torch.ones(len(self.index), dtype=torch.float64)
        is_labelled = torch.zeros(len(self.index), dtype=torch.bool)
        if query is not None:
            scores *= self._log_fit(query).double().exp()
        if query is not None and labels:
            is_labelled = torch.tensor(
                [query.matches(labels.get(p, ())) for p in self.index.photos]
            )
        # Among equal scores, labelled photos come first, in the order that the model gives them.
        order = (scores + is_labelled).argsort(descending=True, stable=True)
        scores[is_labelled] = 1
        if example is not None:
            scores *= self.index.cosines(example[None])[:, 0].clamp(0, 1)
        scores, places = scores[order].sort(descending=True, stable=True)
        return order[places], scores

    def word_probabilities(self, words: Vocabulary) -> tuple[Tensor, Tensor]:
        """log p(attribute | photo) and log p(object | photo) among these words, (N, A), (N, O)."""
        return self._among("attribute", words.attributes), self._among("object", words.objects)

    def _among(self, role: Role, words: tuple[str, ...]) -> Tensor:
        """The trained model divides among its own words the share that the backbone gives them."""
        logits = self._scale * self.index.cosines(self._table(role, words))
        columns, learned = self._learned(role)
        if known := [at for at, word in enumerate(words) if word in columns]:
            frozen = logits[:, known]
            trained = learned[:, [columns[words[at]] for at in known]].float()
            mixed = frozen.lerp(trained, TRAINED_SHARE).log_softmax(1)
            logits[:, known] = mixed + frozen.logsumexp(1, keepdim=True)
        return logits.log_softmax(1)

    def _log_fit(self, query: Query) -> Tensor:
        words: list[tuple[Role, str]] = [("attribute", word) for word in query.attributes]
        words += [("object", query.object)] if query.object else []
        is_as_typed = query.text == " ".join(word for _, word in words)
        if len(words) == 1 and is_as_typed:
            return self._log_probability(*words[0])
        # The whole text ties the attribute to this object, and not to another in the photo. It also
        # keeps what a synonym loses, as "puppy" does by being read as "dog".
        phrase = logsigmoid(self._log_odds("object", query.text))
        if not words:
            return phrase
        each = torch.stack([self._log_probability(role, word) for role, word in words])
        for at, attribute in enumerate(query.attributes):
            self._bind(each[at], attribute, query.object)
        is_learned = is_as_typed and all(word in self._learned(role)[0] for role, word in words)
        frozen_share = 1 - TRAINED_SHARE if is_learned else 1
        return each.mean(0).lerp(phrase, frozen_share / 3)

    def _bind(self, of_attribute: Tensor, attribute: str, object_: str | None) -> None:
        """Where the model focused on the object, put the attribute's log-probability for it."""
        model, appearances = self.index.model, self.index.appearances
        if not appearances.shape[1]:
            return
        own = model.method.vocabulary
        stored = np.flatnonzero(describes_appearance(model, own.attributes))
        if object_ not in own.object_index or own.attribute_index.get(attribute) not in stored:
            return
        rows, places = torch.where(self._likeliest_objects == own.object_index[object_])
        found, column = appearances[rows, places].float(), own.attribute_index[attribute]
        in_group = own.group_indices[stored] == own.group_indices[column]
        within_group = found[:, stored.searchsorted(column)] - found[:, in_group].logsumexp(1)
        of_attribute[rows] = within_group

    @cached_property
    def _likeliest_objects(self) -> Tensor:
        count = self.index.appearances.shape[1]
        parts = self.index.objects.split(_ROWS_SORTED_AT_ONCE)
        return torch.cat([likeliest_objects(part, count).clone() for part in parts])

    def _log_probability(self, role: Role, word: str) -> Tensor:
        odds = self._log_odds(role, word)
        # A built-in word is already in the total that it is measured against.
        is_broad = word in _words(broad_vocabulary(), role)
        frozen = odds.clamp(max=0) if is_broad else logsigmoid(odds)
        columns, learned = self._learned(role)
        if word not in columns:
            return frozen
        trained, own = learned[:, columns[word]].float(), self.index.model.method.vocabulary
        if role == "attribute" and own.groups:
            group = np.flatnonzero(own.group_indices == own.group_indices[columns[word]])
            trained -= WITHIN_GROUP * learned[:, group].float().logsumexp(1)
        return frozen.lerp(trained, TRAINED_SHARE)

    def _log_odds(self, role: Role, text: str) -> Tensor:
        """The frozen backbone's logit for the text, against all the built-in words of that role."""
        cosines = self.index.cosines(self._table(role, (text,)))[:, 0]
        return self._scale * cosines - self._log_totals[role]

    def _learned(self, role: Role) -> tuple[dict[str, int], Tensor]:
        """The column of each of the model's own words, and their log-probabilities."""
        own = self.index.model.method.vocabulary
        if role == "attribute":
            return own.attribute_index, self.index.attributes
        return own.object_index, self.index.objects

    def _table(self, role: Role, words: tuple[str, ...]) -> Tensor:
        model = self.index.model
        with exclusive(model.backbone.device):
            return model.frozen.prompts.table(role, [(word,) for word in words]).cpu()


def _words(vocabulary: Vocabulary, role: Role) -> tuple[str, ...]:
    return vocabulary.attributes if role == "attribute" else vocabulary.objects
