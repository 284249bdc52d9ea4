import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import czsl_core
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.scoring.fields import FieldReader
from czsl_core.vocabulary import Vocabulary

GROUPS = {"black": "colour", "brown": "colour", "wooden": "material"}
GROUPS |= dict.fromkeys(["lying", "running", "sitting"], "pose")
WORDS = Vocabulary(tuple(GROUPS), ("dog",)).with_groups(GROUPS)


def describe(words, probabilities):
    """Of the first object, which has all the probability."""
    fields = FieldReader(words, is_broad=words.same_words(broad_vocabulary()))
    reading = fields.read(torch.tensor([0]), torch.tensor(probabilities[None]).float())
    return fields.description(reading, 0)


def said(words, **probabilities):
    values = np.array([probabilities.get(word, 0.0) for word in words.attributes])
    return [each.name for each in describe(words, values)]


def test_a_description_names_the_groups_that_apply_and_are_sure():
    (colour,) = describe(WORDS, np.array([40, 10, 0.1, 17, 16, 17]))
    assert (colour.group, colour.name, colour.score) == ("colour", "black", pytest.approx(0.8))


def test_the_best_attribute_leads_though_another_group_holds_more():
    assert said(WORDS, black=40, running=35, lying=25) == ["black", "running"]


def test_an_unlikely_attribute_is_not_said_because_it_has_no_rival():
    assert said(WORDS, black=95, wooden=5) == ["black"]


def test_a_group_that_the_objects_labels_name_is_said_if_there_was_a_choice_in_it():
    words = WORDS.with_seen([("lying", "dog"), ("wooden", "dog")])
    assert said(words, black=95, wooden=2, running=2, lying=1) == ["black", "running"]


def test_nothing_is_said_beside_a_best_attribute_that_is_in_doubt():
    assert said(WORDS, running=30, lying=25, sitting=25, black=20) == []


def test_each_broad_group_has_its_own_threshold():
    broad = broad_vocabulary()
    assert said(broad, black=39, brown=21, running=26, lying=14) == ["black"]
    assert said(broad, black=39, brown=21, running=30, lying=10) == ["black", "running"]


@given(st.lists(st.floats(1e-6, 1), min_size=6, max_size=6))
def test_a_description_starts_with_the_best_attribute_and_has_one_a_group(values):
    description = describe(WORDS, np.array(values))
    assert len({each.group for each in description}) == len(description)
    if description:
        assert values[WORDS.attribute_index[description[0].name]] == pytest.approx(max(values))


def test_the_summary_is_of_the_best_pair_even_if_another_object_has_more_in_all(tiny_data):
    model = czsl_core.load("zero-shot", backbone="tiny-siglip")
    words = {"attributes": "red, blue, wet, old, flat", "objects": "net, cup, hat, dog, bus, key"}
    answers = [answer for _, answer in model.predict_many(tiny_data.parent, **words)]
    assert any(answer.pairs[0].object != answer.objects[0].name for answer in answers)
    assert all(answer.summary.split(":")[0] == answer.pairs[0].object for answer in answers)
