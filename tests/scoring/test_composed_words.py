"""Scoring every pair with no text tower, with words that no training photo showed."""

import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import czsl_core
from czsl_core.methods.prompts.terms import WordTerms, fit_terms, sample_pairs
from czsl_core.scoring.terms import UntrainedWords
from czsl_core.vocabulary import Vocabulary


def test_composed_cosines_are_those_of_the_pairs_embeddings():
    torch.manual_seed(0)
    terms = WordTerms(*map(torch.randn, [(3, 8), (5, 8), (3, 2), (5, 2), (2, 8)]))
    photos = normalize(torch.randn(4, 8))
    table = [
        terms.attributes[a] + terms.objects[o]
        + (terms.attribute_factors[a] * terms.object_factors[o]) @ terms.mixing
        for a in range(3) for o in range(5)
    ]  # fmt: skip
    assert_close(terms.cosines(photos), photos @ normalize(torch.stack(table)).T)


def test_terms_fitted_on_a_sample_give_the_other_pairs():
    torch.manual_seed(0)
    words = Vocabulary(tuple("abcdefghijkl"), tuple("mnopqrstuvwx"))
    truth = 0.2 * (torch.randn(12, 1, 16) + torch.randn(12, 16)).flatten(0, 1)
    ids = sample_pairs(words, partners=4)
    terms = fit_terms(words, ids, truth[ids])
    assert len(ids) < 0.6 * len(words)
    assert terms.cosines(normalize(truth)).diagonal().mean() > 0.99


def test_an_untrained_word_keeps_zero_shots_share_and_what_was_learned_carries_over():
    # Rows: sliced, whole and grilled, which is untrained. Columns: lemon, lime and kiwi, likewise.
    zero_shot = torch.tensor([[1, 1, 6], [1, 1, 2], [2, 2, 4]]) / 20
    trained = torch.tensor([[9, 1, 1], [3, 3, 3], [50, 50, 50]]).float()
    has_photos = torch.tensor([True, True, False])

    def shared(attributes, objects):
        term = UntrainedWords(
            lambda _: zero_shot.log().view(1, -1), attributes, objects, zero_shot_weight=0.4
        )
        return term(trained.log().view(1, -1), {}).view(1, 3, 3)

    result = shared(has_photos, has_photos)
    lemon = 3**0.6 / (3**0.6 + 1)  # The model says 3 to 1. Zero-shot says even, and weighs 0.4.
    of_objects = torch.tensor([0.4 * lemon, 0.4 * (1 - lemon), 0.6])
    given_object = torch.tensor(
        [[3 / 8, 1 / 8, 1 / 6], [1 / 8, 3 / 8, 1 / 2], [1 / 2, 1 / 2, 1 / 3]]
    )
    assert_close(result[0].exp(), given_object * of_objects)
    no_attribute = torch.zeros_like(has_photos), has_photos
    result = shared(*no_attribute)
    assert_close(result[0].exp(), zero_shot)


def test_a_composed_model_answers_from_its_checkpoint_alone(trained, tiny_data, monkeypatch):
    model = czsl_core.load(trained("cams", words="composed"))
    monkeypatch.setitem(vars(model.model.backbone), "encode_text", None)
    answer = model.predict(tiny_data.parent / "red-fence-6.png", vocabulary="model", filter="none")
    assert (answer.pairs[0].name, answer.candidates, answer.shortlist) == ("red fence", 16, None)


def test_a_branch_is_not_sure_of_a_word_because_it_was_the_only_one_asked(trained, tiny_data):
    model, photo = czsl_core.load(trained("cams")), tiny_data.parent / "red-fence-6.png"
    pairs = model.predict(photo, attributes="red", objects="net, tomato").pairs
    assert next(pair for pair in pairs if pair.object == "net").branches["object"] < 0.3
