"""Whether a photo shows any of the objects that a user typed."""

import torch
from torch import Tensor

from czsl_core.models.model import TOWER, Embeddings, Model, WithPatches
from czsl_core.scoring.focus import OBJECTS_PER_PHOTO, object_directions
from czsl_core.scoring.out_of_distribution import InDistribution, competing_objects

# The logits by which a near-synonym of a typed object may suit the photo better. Of three sets of
# real photos with their own objects typed, 94% or more of each stayed within this.
_MAY_TRAIL = 3.5
# Focusing favours the object, so less is allowed. On validation scenes, this raised the share of
# labelled objects that pass from 52% to 78%, and that of random objects from 1.5% to 6%.
_MAY_TRAIL_IN_FOCUS = 1.0


def shows_typed_object(
    model: Model, embeddings: Embeddings, objects: tuple[str, ...], distribution: InDistribution
) -> Tensor:
    """A mask (B,) of the photos that no built-in object suits far better than all of `objects`."""
    competing, tower = competing_objects(model, objects), embeddings[TOWER]
    # If the model's object names mean nothing to the backbone, built-in objects score higher even
    # on in-distribution photos.
    margin = torch.where(
        distribution.as_unseen_pair,
        competing.margin(tower, model.record.calibration.object_allowances),
        competing.margin(tower, {}),
    )
    found = (margin >= -_MAY_TRAIL) | _is_near_added_pair(model, embeddings, objects)
    if model.has_focus and len(objects) <= OBJECTS_PER_PHOTO:
        # A small object is hidden by the photo's subject until the model looks for it.
        assert isinstance(embeddings, WithPatches)
        directions = object_directions(model, objects).expand(len(tower), -1, -1)
        focused = embeddings.focused(model.backbone, directions)  # The score asks for these too.
        likeliest = (tower @ competing.listed.T).argmax(1)
        focused = focused.take_along_dim(likeliest[:, None, None], 1)[:, 0]
        found = found | (competing.margin(focused, {}) >= -_MAY_TRAIL_IN_FOCUS)
    return found


def _is_near_added_pair(model: Model, embeddings: Embeddings, objects: tuple[str, ...]) -> Tensor:
    """An added product is known by its photos, whatever its name means to the backbone."""
    added = [each for each in model.record.added_pairs if each.pair[1] in objects]
    if not (added and model.statistics):
        return torch.zeros_like(embeddings[TOWER][:, 0], dtype=torch.bool)
    distances = model.statistics.distances(embeddings[model.record.statistics_embedding])
    rows = [model.statistics.pairs.index(each.pair) for each in added]
    return (distances[:, rows] <= distances.new_tensor([each.radius for each in added])).any(1)
