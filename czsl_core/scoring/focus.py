"""Object-focused scoring: an object's colour is read from the part of the photo that shows it.

The pooled embedding mixes the whole photo, so an object often gets the colour of its neighbour. So
the backbone pools the patches again, with its attention drawn to the object.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from czsl_core.models.model import Embeddings, Model, WithPatches
from czsl_core.scoring.pair_grid import Ids
from czsl_core.scoring.terms import ABSENT, ZeroShotLogits
from czsl_core.vocabulary import Vocabulary

FOCUS = "focus"
OBJECTS_PER_PHOTO = 4
# A state such as "rotten" or "parked" is judged better from the whole photo.
_APPEARANCE_GROUPS = ("colour", "material", "pattern")


class ObjectFocus:
    """Reorders the appearance attributes of each photo's likeliest objects.

    Their logits are interpolated towards zero-shot's on the object's focused embedding. Together
    they keep their probability, so no object and no other attribute gains or loses any.
    """

    name = FOCUS

    def __init__(self, zero_shot: ZeroShotLogits, weight: float) -> None:
        """The logits are those of the pairs that `zero_shot` scores."""
        model, words, ids = zero_shot.model, zero_shot.grid.vocabulary, zero_shot.ids
        self.zero_shot, self.weight, self.backbone = zero_shot, weight, model.backbone
        self.directions = object_directions(model, words.objects)
        columns = _columns_by_object(words, ids)
        self.columns, self.appearance_columns = (
            torch.from_numpy(each).to(model.backbone.device)
            for each in (columns, columns[:, describes_appearance(model, words.attributes)])
        )

    def __call__(self, logits: Tensor, embeddings: Embeddings) -> Tensor:
        assert isinstance(embeddings, WithPatches)
        if self.appearance_columns.shape[1] < 2:
            return logits
        padded = pad(logits, (0, 1), value=ABSENT)
        count = min(OBJECTS_PER_PHOTO, len(self.columns))
        objects = padded[:, self.columns].logsumexp(2).topk(count).indices.sort().values  # (B, K)
        focused = embeddings.focused(self.backbone, self.directions[objects])
        columns = self.appearance_columns[objects]  # (B, K, appearance attributes)
        is_candidate = columns < logits.shape[1]
        theirs = self.zero_shot.among(focused, columns * is_candidate) + ABSENT * ~is_candidate
        own = padded.gather(1, columns.flatten(1)).view(columns.shape)
        mixed = own.lerp(theirs, self.weight).log_softmax(2) + own.logsumexp(2, keepdim=True)
        return padded.scatter(1, columns.flatten(1), mixed.flatten(1))[:, :-1]


def describes_appearance(model: Model, attributes: tuple[str, ...]) -> np.ndarray:
    """A mask. A word that is not built in, such as "navy", is taken to describe appearance."""
    group_of = model.broad_vocabulary.group_of
    return np.array([a not in group_of or group_of[a] in _APPEARANCE_GROUPS for a in attributes])


@lru_cache(maxsize=4)
def object_directions(model: Model, objects: tuple[str, ...]) -> Tensor:
    """What sets each object's text embedding apart from the built-in objects' mean, (O, D)."""
    asked, built_in = (
        model.frozen.prompts.table("object", [(word,) for word in words])
        for words in (objects, model.broad_vocabulary.objects)
    )
    return asked - built_in.mean(0)


def _columns_by_object(words: Vocabulary, ids: Ids) -> Ids:
    """Each pair's place among `ids`, (O, A). The other pairs have the place after the last."""
    columns = np.full(len(words), len(ids))
    columns[ids] = np.arange(len(ids))
    return columns.reshape(len(words.attributes), -1).T.copy()
