"""From a batch of embeddings to decisions. Prediction, evaluation and export all go through it."""

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch

from czsl_core.models.model import TOWER, Embeddings, Model, select_photos
from czsl_core.ranking import Ranking
from czsl_core.scoring.candidates import Candidates, Request, Resolver
from czsl_core.scoring.confidence import thresholds_for
from czsl_core.scoring.decisions import Criteria, Decisions, decide
from czsl_core.scoring.embedded_pairs import EmbeddedPairs
from czsl_core.scoring.out_of_distribution import InDistribution
from czsl_core.scoring.scorer import Scorer
from czsl_core.scoring.shortlist import needs_shortlist, shortlist
from czsl_core.scoring.terms import detector_term
from czsl_core.scoring.typed_objects import shows_typed_object
from czsl_core.tasks import task_of

# With the largest vocabulary that is allowed, this many photos have 16 million scores.
_BATCH = 16


class Classifier:
    """Scores embeddings with one model.

    It keeps text embeddings and no per-photo state, so threads can share it.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.task, self.resolver = model, task_of(model), Resolver(model)
        self._scorers = lru_cache(maxsize=4)(self._make_scorer)
        self._learned = lru_cache(maxsize=2)(_learned_candidates)
        self._field_readers = lru_cache(maxsize=4)(self.task.field_reader)

    def rankings(
        self,
        embeddings: Embeddings,
        request: Request,
        *,
        explain: bool = False,
        detected_objects: Set[str] = frozenset(),
    ) -> Iterator[Ranking]:
        """Each photo's candidates with their probabilities, in the order of the photos."""
        choose = lru_cache(partial(self.resolver.choose, request))
        for start in range(0, len(embeddings[TOWER]), _BATCH):
            batch = select_photos(embeddings, slice(start, start + _BATCH))
            found: dict[int, Ranking] = {}
            suits_own = self.in_distribution(batch).suits_own_vocabulary.cpu().numpy()
            for value in np.unique(suits_own).tolist():
                rows = np.flatnonzero(suits_own == value).tolist()
                for own_rows, candidates in self._groups(choose(value), batch, rows, request):
                    photos = select_photos(batch, own_rows)
                    decisions = self.decide(photos, candidates, request, explain, detected_objects)
                    found |= {row: Ranking(decisions, at) for at, row in enumerate(own_rows)}
            yield from (found[row] for row in sorted(found))

    @torch.no_grad()
    def decide(
        self,
        embeddings: Embeddings,
        candidates: Candidates,
        request: Request,
        explain: bool = False,
        detected_objects: Set[str] = frozenset(),
    ) -> Decisions:
        """Score photos that share their candidates, and check which predictions are confident."""
        scorer, grid = self.scorer(candidates, request.new_pairs), candidates.grid
        # A model knows its own words better than a detector does.
        is_own = candidates.vocabulary_name == "model"
        if detected_objects and (
            not is_own or grid.vocabulary.same_words(grid.model.broad_vocabulary)
        ):
            scorer = scorer.with_term(detector_term(grid, candidates.ids, detected_objects))
        scores = scorer.score(embeddings, explain=explain)
        return decide(candidates, scores, self._criteria(embeddings, candidates, request))

    def scorer(self, candidates: Candidates, new_pairs: float | None = None) -> Scorer:
        """The last few are kept, since making one embeds its pairs."""
        return self._scorers(candidates, new_pairs)

    @torch.no_grad()
    def in_distribution(self, embeddings: Embeddings) -> InDistribution:
        return self.task.in_distribution(self.model, embeddings)

    def _groups(
        self, candidates: Candidates, batch: Embeddings, rows: list[int], request: Request
    ) -> Iterator[tuple[list[int], Candidates]]:
        """The photos that can be scored together. With a shortlist, each has its own."""
        if request.exhaustive or not needs_shortlist(candidates):
            yield rows, candidates
            return
        for row in rows:
            yield [row], self._shortlist(candidates, select_photos(batch, [row]), request)

    def _shortlist(self, candidates: Candidates, photo: Embeddings, request: Request) -> Candidates:
        grid = candidates.grid
        listed = shortlist(candidates, photo, self.task.log_prior(grid))
        has_learned_pair = self.model.trained and grid.is_learned(listed.ids).any()
        if candidates.asks_for_fields or not has_learned_pair:
            return listed
        # Zero-shot decides whether the shortlist includes a pair of the model's vocabulary, and the
        # model decides which pair.
        learned = self._learned(candidates)
        best = int(self.scorer(learned, request.new_pairs).score(photo).logits.argmax())
        return replace(listed, ids=np.union1d(listed.ids, learned.ids[best]))

    def _make_scorer(self, candidates: Candidates, new_pairs: float | None) -> Scorer:
        calibration = self.model.record.calibration
        if new_pairs is not None:
            calibration = replace(calibration, new_pairs=new_pairs)
        return self.task.scorer(EmbeddedPairs(candidates.grid, candidates.ids), calibration)

    def _criteria(
        self, embeddings: Embeddings, candidates: Candidates, request: Request
    ) -> Criteria:
        grid, is_own = candidates.grid, candidates.vocabulary_name == "model"
        fitted = self.model.record.calibration
        distribution = self.in_distribution(embeddings)
        is_in_vocabulary = torch.ones_like(distribution.as_seen_pair)
        if candidates.vocabulary_name == "typed" and request.among is None:
            objects = grid.vocabulary.objects
            is_in_vocabulary = shows_typed_object(self.model, embeddings, objects, distribution)
        return Criteria(
            thresholds_for(grid.groups, fitted.thresholds if is_own else None, request.min_score),
            self._field_readers(grid, is_own_vocabulary=is_own).with_min_score(request.min_score),
            distribution,
            is_in_vocabulary,
            # Where the user chose the words, the backbone knows more than the training photos.
            trusts_new_words=not (is_own or request.leaves_words_open),
        )


def _learned_candidates(candidates: Candidates) -> Candidates:
    return replace(candidates, ids=candidates.ids[candidates.grid.is_learned(candidates.ids)])
