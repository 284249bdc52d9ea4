"""CDS-CZSL's equations, its clusters and its specificity learner."""

import pytest
import torch
from torch.testing import assert_close

from czsl_core.methods.base import Encoding
from czsl_core.methods.cds import penalise
from czsl_core.methods.specificity import ObjectClusters


def probabilities(cds, encoding, tables, branch, kind):
    return (20 * encoding.branches[branch] @ tables[kind].T).double().softmax(-1)


def past_the_warm_up(cds, targets):
    cds.start_training(targets)
    cds.clusters.embeddings = torch.randn_like(cds.clusters.embeddings)
    cds.after_epoch()


@pytest.mark.parametrize("warmed_up", [False, True])
def test_the_losses_are_eq_3_9_13_and_15(build, batch, warmed_up):
    cds = build("cds", perturbed=True, alpha=0.3)
    encoding, tables, targets = batch(cds)
    penalty = 0
    if warmed_up:
        past_the_warm_up(cds, targets)
        penalty = cds.pair_specificity(cds.vocabulary)[targets["attribute"], targets["object"]] / 4
    pair, attribute, object_ = (
        probabilities(cds, encoding, tables, branch, kind)[range(5), targets[kind]]
        for branch, kind in [("composition", "pair"), ("attribute",) * 2, ("object",) * 2]
    )
    primitive = attribute**2 / (attribute + penalty) * object_
    guess = probabilities(cds, encoding, tables, "object", "attribute")
    expected = {
        "base": -pair.log().mean(),
        "primitive": -primitive.log().mean(),
        "refine": -(0.3 * pair + 0.7 * primitive).log().mean(),
        "denoise": ((0.25 - guess) ** 2).sum(1).mean() / 4,
    }
    assert_close(cds.losses(encoding, tables, targets), expected, check_dtype=False)


def test_label_smoothing_adds_what_it_adds_to_each_cross_entropy(build, batch):
    cds = build("cds", perturbed=True, label_smoothing=0.2)
    encoding, tables, targets = batch(cds)
    logits = cds.logits(encoding.branches, tables)
    added = sum(
        torch.nn.functional.cross_entropy(logits[branch], targets[kind], label_smoothing=smoothing)
        * sign
        for branch, kind in zip(cds.branches, cds.kinds, strict=True)
        for smoothing, sign in ((0.2, 1), (0.0, -1))
    )
    assert_close(cds.losses(encoding, tables, targets)["smoothing"], added)


def test_the_penalty_is_a_subtraction_while_the_probability_is_large():
    penalised = penalise(torch.tensor(0.9).log(), torch.tensor(0.01)).exp()
    assert penalised.item() == pytest.approx(0.89, abs=2e-4)


@pytest.mark.parametrize("penalty", [0.0, 0.05])
def test_the_gradient_survives_for_the_hardest_photos(penalty):
    log_probability = torch.tensor([-0.1, -5.0, -200.0], requires_grad=True)
    penalised = penalise(log_probability, torch.tensor(penalty))
    penalised.sum().backward()
    assert penalised.isfinite().all() and (log_probability.grad >= 1).all()


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_either_end_of_alpha_has_finite_gradients(build, batch, alpha):
    cds = build("cds", perturbed=True, alpha=alpha)
    sum(cds.losses(*batch(cds)).values()).backward()
    assert all(parameter.grad.isfinite().all() for _, parameter in cds.trained_by_losses())


@pytest.mark.parametrize("words", ["offsets", "soft"])
def test_the_denoiser_trains_the_object_adapter_alone(build, batch, words):
    cds = build("cds", perturbed=True, words=words)
    cds.losses(*batch(cds))["denoise"].backward()
    reached = [name for name, p in cds.named_parameters() if p.grad is not None]
    assert reached and all(name.startswith("adapters.object.") for name in reached)


def test_the_two_optimisations_share_no_gradient(build, batch):
    cds = build("cds", perturbed=True, words="soft")
    encoding, tables, targets = batch(cds)
    past_the_warm_up(cds, targets)
    sum(cds.losses(encoding, tables, targets).values()).backward()
    assert all(parameter.grad is None for parameter in cds.learner.parameters())
    cds.zero_grad()
    cds.observe(torch.arange(5), encoding)
    cds.after_step(torch.Generator())
    assert all(parameter.grad is not None for parameter in cds.learner.parameters())
    assert all(parameter.grad is None for _, parameter in cds.trained_by_losses())


def test_inference_is_eq_17_with_no_penalty(build, batch):
    cds = build("cds", fusion="probability", alpha=0.3)
    past_the_warm_up(cds, batch(cds)[2])
    odds = {"composition": [1, 1, 8], "attribute": [3, 1], "object": [1, 4]}
    logits = {branch: torch.tensor([values]).log() for branch, values in odds.items()}
    fused = sum(dict(cds.terms(logits, torch.tensor([0, 0, 1]), torch.tensor([0, 1, 1]))).values())
    assert fused[0].tolist() == pytest.approx([0.03 + 0.105, 0.03 + 0.42, 0.24 + 0.14])


def test_only_the_pair_prompt_is_fully_soft(build):
    prompts = build("cds", words="soft").prompts
    assert set(prompts.prefixes) == {"pair"}
    assert set(prompts.words) == {"pair_attribute", "pair_object", "attribute", "object"}


@pytest.mark.parametrize(
    ("options", "losses"),
    [
        ({"branches": "c"}, {"composition"}),
        ({"specificity": "none"}, {"base", "primitive", "refine"}),
        ({"specificity": "diversity"}, {"base", "primitive", "refine", "denoise"}),
    ],
)
def test_the_ablations_have_no_learner(build, batch, options, losses):
    cds = build("cds", **options)
    assert cds.losses(*batch(cds)).keys() == losses
    assert not any("learner" in name for name in cds.weights())


@pytest.mark.parametrize(("objects", "clusters"), [(245, 8), (12, 4), (674, 10), (1, 1)])
def test_the_cluster_count_is_the_papers(objects, clusters):
    labels = torch.zeros(20, dtype=torch.long)
    assert ObjectClusters(labels, labels, 2, objects).count == clusters


def test_a_k_means_step_moves_a_centre_to_the_weighted_mean():
    labels = torch.zeros(4, dtype=torch.long)
    clusters = ObjectClusters(labels, labels, 1, 4)
    clusters.embeddings = torch.tensor([[1.0], [3.0], [0.0], [10.0]])
    clusters.centres, clusters.sizes = torch.tensor([[0.0], [10.0]]), torch.tensor([2.0, 2.0])
    clusters.update(torch.tensor([0, 1]))
    # Half an epoch halves the old weight: (1 * 0 + 1 + 3) / 3.
    assert clusters.centres[:, 0].tolist() == pytest.approx([4 / 3, 10])
    assert clusters.sizes.tolist() == [3, 1]


def test_a_partner_has_the_same_attribute_and_another_object():
    attributes, objects = torch.tensor([0, 0, 0, 1, 1, 2]), torch.tensor([0, 0, 1, 0, 2, 1])
    clusters = ObjectClusters(attributes, objects, 1, 3)
    clusters.embeddings = torch.tensor([[0.0], [0.0], [9.0], [0.0], [1.0], [9.0]])
    clusters.centres = torch.tensor([[0.0], [9.0]])
    together = clusters.co_clustered(torch.arange(6).repeat(20), torch.Generator().manual_seed(0))
    # The last attribute has one object, and so no partner.
    assert together.tolist() == [0, 0, 0, 1, 1, 1] * 20


@pytest.mark.parametrize(
    "options", [{"words": "offsets"}, {"words": "soft"}, {"specificity": "diversity"}]
)
def test_an_attribute_of_alike_objects_comes_out_more_specific(build, options):
    """Objects 0 and 1 look alike, as do 2 and 3. Attribute 0 spans both kinds; 1 spans one."""
    cds = build("cds", **options)
    attributes, objects = torch.tensor([[0, 0], [0, 2], [1, 0], [1, 1]]).repeat(8, 1).T
    looks = torch.eye(48)[objects // 2] + 0.02 * torch.randn(32, 48)
    cds.start_training({"attribute": attributes, "object": objects})
    random = torch.Generator().manual_seed(0)
    for _ in range(30):
        cds.observe(torch.arange(32), Encoding({"object": looks}, looks))
        cds.after_step(random)
        cds.after_epoch()
    specificity = cds.pair_specificity(cds.vocabulary)
    assert specificity[0, 0] < 0.2 and specificity[1, 0] > 0.8
