"""Several right answers a photo, and attributes in groups."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import czsl_core
from czsl_core.data.balance import balance_sources
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.errors import UserError
from czsl_core.methods.groups import AttributeGroups
from czsl_core.tasks.general import General
from czsl_core.tasks.pairs import Pairs
from czsl_core.training.fitting import model_vocabulary
from czsl_core.training.labels import Labels, with_shown_photos
from czsl_core.vocabulary import Vocabulary

SEEN = [
    *(("black", "dog"), ("brown", "dog"), ("running", "dog"), ("sitting", "dog")),
    *(("red", "ball"), ("black", "ball"), ("black", "cat")),
]
GROUPS = dict.fromkeys(["black", "brown", "red"], "colour") | {"running": "pose", "sitting": "pose"}
WORDS = Vocabulary.of(GROUPS, ["ball", "cat", "dog", "kiwi"], SEEN)


def dataset(*rows):
    return Dataset("rows", tuple(Sample(Path(name), *pair.split(), "train") for name, pair in rows))


def false_answers(vocabulary, *stated):
    """What competes with the first stated pair, in each table."""
    photos = dataset(*(("photo.jpg", pair) for pair in stated)).photos("train")
    labels = Labels(vocabulary, photos, spare_unused_words=True)
    targets = labels.targets([photos[0].pair], "cpu")
    return {
        kind: {
            " ".join(item) for item, no in zip(labels.items[kind], mask[0], strict=True) if not no
        }
        - {" ".join(labels.items[kind][targets[kind]])}
        for kind, mask in labels.unknown([0], targets).items()
    }


def test_only_answers_known_to_be_false_compete():
    false = false_answers(WORDS.with_groups(GROUPS), "black dog", "red ball")
    assert false["pair"] == {"brown dog", "black ball", "black cat"}  # The dog's pose is unknown.
    assert false["object"] == {"cat"}  # No photo shows a kiwi, so it could only learn to lose.
    assert "red" not in false["attribute"] and "brown" in false["attribute"]


def test_a_labelled_group_makes_its_other_attributes_false():
    false = false_answers(WORDS.with_groups(GROUPS), "black dog", "running dog")
    assert {pair for pair in false["pair"] if "dog" in pair} == {"brown dog", "sitting dog"}


def test_one_pair_a_photo_and_no_groups_leave_nothing_unknown(tiny_dataset):
    labels = Labels(tiny_dataset.vocabulary, tiny_dataset.photos("train"), spare_unused_words=True)
    targets = labels.targets([photo.pair for photo in labels.photos], "cpu")
    masks = labels.unknown(range(len(labels.photos)), targets)
    assert not labels.leave_unknowns and not any(mask.any() for mask in masks.values())


def test_an_attribute_is_its_groups_share_of_a_softmax_within_the_group():
    groups = AttributeGroups(WORDS.with_groups(GROUPS), width=1)
    groups.group_vectors.data = torch.tensor([[3.0], [1.0]]).log()
    logits = torch.tensor([[1.0, 1.0, 2.0, 10.0, 30.0]]).log().requires_grad_()
    result = groups(torch.ones(1, 1), logits)
    assert_close(result.exp(), torch.tensor([[3, 3, 6, 1, 3]]) / 16)
    result[0, 0].backward()
    assert logits.grad[0, :3].all() and not logits.grad[0, 3:].any()


def test_a_small_source_is_repeated_until_it_weighs_as_much_as_the_largest():
    photos = [Sample(Path(f"{n}"), "a", "b", "train", source="ab"[n < 2]) for n in range(8)]
    counts = Counter(balance_sources(photos, np.random.default_rng(0)).tolist())
    assert [counts[n] for n in range(8)] == [3, 3, 1, 1, 1, 1, 1, 1]


def test_labels_are_respelled_as_broad_words_or_left_out():
    kept = General().prepare(dataset(("1", "gray sofa"), ("2", "lightweight dog")))
    assert [sample.pair for sample in kept.samples] == [("grey", "couch")]


@pytest.mark.parametrize(
    ("groups", "message"),
    [(["colour=red,pink"], "'pink', which labels no"), (["a=red", "b=Red"], "in two groups")],
)
def test_a_wrong_group_is_refused(tiny_dataset, tiny_settings, groups, message):
    with pytest.raises(UserError, match=message):
        model_vocabulary(Pairs(), tiny_dataset, tiny_settings(groups=groups))


def test_a_model_learns_two_attributes_a_photo_and_describes_both(tiny_data, tmp_path):
    lines = ["image,attribute,object,split"]
    for line in tiny_data.read_text().splitlines()[1:]:
        image, colour, pattern, split = line.split(",")
        lines.append(f"{tiny_data.parent / image},{colour};{pattern},tile,{split}")
    (table := tmp_path / "tiles.csv").write_text("\n".join(lines))
    groups = ["colour=red,green,blue,yellow", "pattern=board,fence,ladder,net"]
    settings = {"backbone": "tiny-siglip", "width": 16, "word_lr": 0.1, "batch_size": 12}
    model = czsl_core.train(table, out=tmp_path / "model", groups=groups, epochs=12, **settings)
    answer = model.predict(tiny_data.parent / "red-fence-6.png", vocabulary="model")
    described = {each["group"]: each["name"] for each in answer.to_dict()["description"]}
    assert described == {"colour": "red", "pattern": "fence"}
    result = czsl_core.evaluate(model, table)
    assert len(result.answers) == 18 and result.seen > 0.8


def test_a_sample_keeps_each_attributes_share_and_evens_out_its_objects(tiny_settings):
    counts = {("leather", "boot"): 700, ("leather", "clog"): 100, ("suede", "boot"): 190}
    counts |= {("wool", "clog"): 10}
    samples = [
        Sample(Path(f"{pair}-{number}-{split}"), *pair, split)
        for pair, count in counts.items()
        for number in range(count)
        for split in ("train", "val")
    ]
    whole = Dataset("shoes", tuple(samples))
    few, again, more = (
        with_shown_photos(whole, tiny_settings(max_photos=count, seed=seed))
        for count, seed in ((100, 0), (100, 1), (400, 0))
    )
    assert Counter(s.pair for s in few.split("train")) == dict(
        zip(counts, (40, 40, 19, 5), strict=True)
    )
    assert Counter(s.pair for s in more.split("train")) == dict(
        zip(counts, (220, 100, 76, 5), strict=True)
    )
    assert few == again and set(few.samples) < set(more.samples)
    assert few.split("val") == whole.split("val")
