import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_core.errors import UserError
from czsl_core.vocabulary import MAX_WORDS, Vocabulary, clean_words, normalise

any_text = st.text() | st.text("aAİΣé1._ \t\u00a0\u200b\u0301\u00a8\u2026")
words = st.text("abcéñøж", min_size=1, max_size=6)
phrases = st.lists(words, min_size=1, max_size=3)
word_lists = st.lists(words, min_size=1, max_size=8)


@pytest.mark.parametrize(
    ("typed", "word"),
    [
        (" Red\u00a0", "red"),
        ("Faux.Leather", "faux leather"),
        ("Boots.Mid-Calf", "boots mid-calf"),
        ("flip_flops", "flip flops"),
        ("3.5 inch", "3.5 inch"),
        ("ＲＥＤ\u200b", "red"),
        ("NA", "na"),
    ],
)
def test_spellings(typed, word):
    assert normalise(typed) == word


@settings(max_examples=200)
@given(any_text)
def test_normalising_twice_changes_nothing(text):
    word = normalise(text)
    assert normalise(word) == word == " ".join(word.split())


@given(phrases, st.sampled_from([" ", "  ", "_", ".", "\t"]), st.sampled_from(["NFC", "NFD"]))
def test_case_spacing_and_the_encoding_of_accents_do_not_matter(parts, separator, form):
    typed = unicodedata.normalize(form, f" {separator.join(parts).upper()} ")
    assert normalise(typed) == " ".join(parts)


@given(word_lists, st.sampled_from([",", ", ", ";", "\r\n", ",,", "，"]))
def test_typed_words_keep_their_order_and_lose_repeats(listed, separator):
    typed = separator.join(listed + [word.upper() for word in listed])
    assert clean_words(typed, "object") == tuple(dict.fromkeys(listed))


@given(word_lists, word_lists, st.sets(st.tuples(words, words)))
def test_ids_and_pairs_agree(attributes, objects, strangers):
    first = (attributes[0], objects[0])
    vocabulary = Vocabulary.of(attributes, objects, strangers | {first})
    ids = np.arange(len(vocabulary))
    pairs = vocabulary.pairs(ids)
    assert set(pairs) == {(a, o) for a in attributes for o in objects}
    assert vocabulary.ids(pairs).tolist() == ids.tolist()
    assert set(vocabulary.pairs(ids[vocabulary.seen_mask])) == (strangers | {first}) & set(pairs)


@pytest.mark.parametrize(
    ("attributes", "objects", "cause"),
    [
        (" , _", "hat", "attributes is empty"),
        ("red", "x" * 101, "too long"),
        ("red", list(map(str, range(MAX_WORDS + 1))), "limit of 5,000"),
        (list(map(str, range(1_001))), list(map(str, range(1_000))), "1,000,000 pairs"),
    ],
)
def test_a_vocabulary_past_a_limit_is_refused(attributes, objects, cause):
    with pytest.raises(UserError, match=cause):
        Vocabulary.of(attributes, objects)


@pytest.mark.parametrize("typed", ['cap, "Nuts, mixed" ,12" pan', 'cap,Nuts, mixed; 12" pan'])
def test_a_word_with_a_comma_can_be_typed(typed):
    words = Vocabulary.of("red", typed, [("red", "nuts, mixed")])
    assert words.objects == ("cap", "nuts, mixed", '12" pan')
