"""A case that only specificity can decide: an apple that is labelled red as often as sliced.

"Sliced" is seen on fruit alone, and "red" on vehicles too, so CDS should come to prefer "sliced".
"""

import pytest
import torch
from scipy.optimize import brentq

from czsl_core.backbones import load_backbone
from czsl_core.backbones.base import POOLED
from czsl_core.methods.cds import Cds
from czsl_core.training.optimization import Optimization
from czsl_core.vocabulary import Vocabulary

PHOTOS = [("red", "apple"), ("sliced", "apple"), ("sliced", "pear"), ("red", "car"), ("red", "van")]
LOOKS = {
    "apple": (1, 0, 0.5, 0),
    "pear": (1, 0, -0.5, 0),
    "car": (0, 1, 0, 0.5),
    "van": (0, 1, 0, -0.5),
}
STEPS = 120


def probability_of_sliced(tiny_settings, specificity, attribute_count):
    """Train on the five photos, and return p(sliced) for the apple."""
    backbone = load_backbone("tiny-siglip", "cpu")
    attributes = ["red", "sliced", *(f"word {n}" for n in range(attribute_count - 2))]
    words = Vocabulary.of(attributes, LOOKS, PHOTOS)
    # Adapters that stay the identity keep the clusters on LOOKS. An alpha of 0 makes Eq. 15 Eq. 13.
    settings = tiny_settings(
        "cds", specificity=specificity, lr=0, word_lr=0.02, weight_decay=0, alpha=0, epochs=STEPS
    )
    torch.manual_seed(0)
    cds = Cds(backbone, words, settings)
    pooled = torch.tensor([LOOKS[name] for _, name in PHOTOS]) @ torch.eye(
        4, backbone.embedding_width
    )
    features = {POOLED: pooled, backbone.depth: torch.zeros(len(PHOTOS), 1, backbone.width)}
    items = {
        "pair": PHOTOS,
        "attribute": [(a,) for a in words.attributes],
        "object": [(o,) for o in words.objects],
    }
    targets = {
        "pair": torch.arange(len(PHOTOS)),
        "attribute": torch.tensor([words.attribute_index[a] for a, _ in PHOTOS]),
        "object": torch.tensor([words.object_index[o] for _, o in PHOTOS]),
    }
    cds.start_training(targets)
    optimization, random = Optimization(cds, 1, torch.float32), torch.Generator().manual_seed(0)
    for step in range(STEPS):
        encoding, tables = cds(features), {kind: cds.prompts(kind, items[kind]) for kind in items}
        sum(cds.losses(encoding, tables, targets).values()).backward()
        optimization.step(step)
        cds.observe(targets["pair"], encoding)
        cds.after_step(random)
        cds.after_epoch()
    red, sliced = cds.logits(encoding.branches, tables)["attribute"][0, :2]
    return (sliced - red).sigmoid().item()


def test_without_specificity_the_tie_stays(tiny_settings):
    assert probability_of_sliced(tiny_settings, "none", 2) == pytest.approx(0.5, abs=0.003)


@pytest.mark.parametrize("attribute_count", [2, 50])
def test_specificity_breaks_the_tie_by_less_the_more_attributes_there_are(
    tiny_settings, attribute_count
):
    # With f_s at 1 for "sliced" and 0 for "red", the two photos' loss is
    # -log(p^2 / (p + 1/|A|)) - log(1 - p). Its minimum is at 0.593 for 2 attributes, 0.509 for 50.
    best = brentq(lambda p: 2 / p - 1 / (p + 1 / attribute_count) - 1 / (1 - p), 0.1, 0.9)
    found = probability_of_sliced(tiny_settings, "learned", attribute_count)
    assert found == pytest.approx(best, abs=0.003)
