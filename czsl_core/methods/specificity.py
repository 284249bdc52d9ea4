"""CDS-CZSL section 3.3: an attribute is specific if the objects that it describes look alike."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm


class SpecificityLearner(nn.Module):
    """f_s: four fully connected layers on an attribute's and an object's word embeddings."""

    def __init__(self, word_width: int, hidden: int) -> None:
        super().__init__()
        # The first layer acts on the two words side by side. In halves, a grid costs A + O of it.
        self.attribute_half = nn.Linear(word_width, hidden)
        self.object_half = nn.Linear(word_width, hidden, bias=False)
        self.rest = nn.Sequential(
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )

    def forward(self, attributes: Tensor, objects: Tensor) -> Tensor:
        """The logit of specificity for word embeddings (..., W) whose leading shapes broadcast."""
        return self.rest(self.attribute_half(attributes) + self.object_half(objects)).squeeze(-1)

    def grid(self, attributes: Tensor, objects: Tensor) -> Tensor:
        """The specificity (A, O) of every pair."""
        columns = self.object_half(objects)
        rows = [self.rest(row + columns).squeeze(-1) for row in self.attribute_half(attributes)]
        return torch.stack(rows).sigmoid()


def standardise(words: Tensor, reference: Tensor) -> Tensor:
    """Text embeddings mostly share one direction, which would hide how the words differ."""
    return layer_norm(words - reference.mean(0), words.shape[-1:])


class ObjectClusters:
    """Batch-wise k-means over the latest object embedding of every training photo."""

    def __init__(self, attributes: Tensor, objects: Tensor, width: int, object_count: int) -> None:
        self.attributes, self.objects = attributes.cpu(), objects.cpu()
        self.count = min(max(1, math.ceil(math.log2(object_count))), len(objects))
        self.embeddings = torch.zeros(len(objects), width)
        self.centres, self.sizes = torch.zeros(0, width), torch.zeros(0)
        self._photos_of = {
            a: (self.attributes == a).nonzero()[:, 0] for a in self.attributes.unique().tolist()
        }

    @property
    def fitted(self) -> bool:
        return len(self.centres) > 0

    def fit(self, seed: int) -> None:
        """Start from the embeddings kept during the warm-up epoch."""
        from sklearn.cluster import MiniBatchKMeans

        kmeans = MiniBatchKMeans(self.count, n_init=3, random_state=seed)
        kmeans.fit(self.embeddings.numpy())
        self.centres = torch.from_numpy(kmeans.cluster_centers_).float()
        self.sizes = self.assign(self.embeddings).bincount(minlength=self.count).float()

    def assign(self, embeddings: Tensor) -> Tensor:
        return torch.cdist(embeddings, self.centres).argmin(-1)

    def update(self, photos: Tensor) -> None:
        """One mini-batch step. Sizes stay at an epoch's worth, so centres follow the adapter."""
        batch = self.embeddings[photos]
        nearest = self.assign(batch)
        self.sizes *= 1 - len(photos) / len(self.embeddings)
        sums = (self.centres * self.sizes[:, None]).index_add(0, nearest, batch)
        self.sizes += nearest.bincount(minlength=self.count)
        taken = nearest.unique()
        self.centres[taken] = sums[taken] / self.sizes[taken, None]

    def co_clustered(self, photos: Tensor, random: torch.Generator) -> Tensor:
        """Eq. 10: 1 where a photo shares a cluster with one of its attribute and another object.

        An attribute seen with one object has no such partner. It spans the least that an
        attribute can, so the photo is its own partner and the target is 1.
        """
        partners = photos.clone()
        for position, photo in enumerate(photos.tolist()):
            others = self._photos_of[int(self.attributes[photo])]
            others = others[self.objects[others] != self.objects[photo]]
            if len(others):
                partners[position] = others[torch.randint(len(others), (), generator=random)]
        own, theirs = (self.assign(self.embeddings[rows]) for rows in (photos, partners))
        return (own == theirs).float()

    def state(self) -> dict[str, Tensor]:
        return {"embeddings": self.embeddings, "centres": self.centres, "sizes": self.sizes}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        self.embeddings, self.centres, self.sizes = (state[name] for name in self.state())
