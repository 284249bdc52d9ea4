"""The labels of each field on its own. A group of attributes is a field, and so are the objects."""

from typing import NamedTuple

import torch
from torch import Tensor

from czsl_core.methods.base import Labels
from czsl_core.methods.prompts.frozen import Role
from czsl_core.vocabulary import Vocabulary


class FieldLabels(NamedTuple):
    role: Role
    words: Tensor
    """(V,) the positions of the field's values among the attributes, or among the objects."""
    stated: Tensor
    """A mask (photos, V). A photo's row is empty where the field is unknown."""

    @property
    def targets(self) -> Tensor:
        """(photos, V), in which a photo with several values is shared between them."""
        return self.stated / self.stated.sum(1, keepdim=True).clamp_min(1)


def field_labels(vocabulary: Vocabulary, labels: Labels) -> list[FieldLabels]:
    """The labels of each sorted group, and then of the objects. Other words count as unknown."""
    masks = []
    for place, index in enumerate((vocabulary.attribute_index, vocabulary.object_index)):
        mask = torch.zeros(len(labels), len(index), dtype=torch.bool)
        stated = [
            (row, index[label[place]])
            for row, own in enumerate(labels)
            for label in own
            if label[place] in index
        ]
        mask[torch.tensor(stated, dtype=torch.long).view(-1, 2).unbind(1)] = True
        masks.append(mask)
    (attributes, objects), groups = masks, torch.from_numpy(vocabulary.group_indices)
    members = [(groups == group).nonzero()[:, 0] for group in groups.unique()]
    return [
        *(FieldLabels("attribute", words, attributes[:, words]) for words in members),
        FieldLabels("object", torch.arange(objects.shape[1]), objects),
    ]
