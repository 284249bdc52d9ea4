"""Attribute groups: a dog is black or brown, and also, whatever its colour, sitting or running."""

import torch
from torch import Tensor, nn

from czsl_core.vocabulary import Vocabulary


class AttributeGroups(nn.Module):
    """p(attribute) = p(group) p(attribute | group), so only attributes of one group compete.

    p(group) is the chance that a label would name this group of the photo: a kitchen photo's
    preparation, and a handbag's colour. It has its own weights, so a label in one group teaches
    nothing about the attributes of another.
    """

    members: Tensor

    def __init__(self, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        members = nn.functional.one_hot(torch.from_numpy(vocabulary.group_indices)).T.float()
        self.register_buffer("members", members, persistent=False)  # (G, A)
        self.group_vectors = nn.Parameter(torch.zeros(len(members), width))

    def forward(self, embedding: Tensor, logits: Tensor) -> Tensor:
        """The branch's unit embedding (B, D) and logits (B, A) to log p(attribute), (B, A)."""
        totals = (logits[:, None] + self.members.log()).logsumexp(-1)
        groups = (embedding @ self.group_vectors.T * embedding.shape[-1] ** 0.5).log_softmax(-1)
        return logits + (groups - totals) @ self.members
