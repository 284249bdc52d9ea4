"""Predicting from Python: any words, the shortlist, and what is never computed twice."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

import czsl_core
from czsl_core.backbones import load_backbone
from czsl_core.backbones.base import POOLED
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.data.images import PhotoError
from czsl_core.errors import UserError
from czsl_core.models.lookup import find_checkpoint
from czsl_core.photo import Photo
from czsl_core.predictor import Predictor

LORA = {"words": "soft", "lora_rank": 2, "lora_targets": "all"}
MANY = {
    "attributes": [f"shade{number}" for number in range(20)],
    "objects": [f"thing{number}" for number in range(20)],
}


@pytest.fixture
def photo(tiny_data):
    """A test photo of a seen pair."""
    return tiny_data.parent / "red-fence-6.png"


@pytest.fixture
def cams(trained):
    return czsl_core.load(trained("cams", **LORA))


@pytest.fixture
def zero_shot():
    """The backbone's own scores, which a model uses for new words. They have no focus term."""
    return Predictor(czsl_core.load("zero-shot", backbone="tiny-siglip").model.untrained())


@pytest.fixture
def calls(monkeypatch):
    """`calls("encode_text")` is a list that grows with each such call on the backbone."""

    def watch(name):
        backbone, made = load_backbone("tiny-siglip"), []
        original = getattr(type(backbone), name)
        monkeypatch.setattr(type(backbone), name, lambda *a: made.append(a[1]) or original(*a))
        return made

    return watch


def scores(prediction):
    return {pair.name: pair.score for pair in prediction.pairs}


def test_a_prediction_is_a_distribution_with_the_words_as_its_marginals(cams, photo):
    answer = cams.predict(photo, top_k=99, vocabulary="model", filter="none")
    best, ordered = answer.pairs[0], list(scores(answer).values())
    assert (best.attribute, best.object, best.seen, best.new) == ("red", "fence", True, False)
    assert set(best.branches) == {"global", "composition", "attribute", "object"}
    assert len(ordered) == 16 and ordered == sorted(ordered, reverse=True)
    assert sum(ordered) == pytest.approx(1)
    assert sum(pair.branches["global"] for pair in answer.pairs) == pytest.approx(1)
    assert sum(pair.seen for pair in answer.pairs) == 12
    for role, words in (("attribute", answer.attributes), ("object", answer.objects)):
        for word in words:
            own = [pair.score for pair in answer.pairs if getattr(pair, role) == word.name]
            assert word.score == pytest.approx(sum(own))


def test_a_path_an_image_and_a_batch_give_one_answer(cams, photo, tmp_path):
    expected = scores(cams.predict(str(photo)))
    assert scores(cams.predict(Image.open(photo))) == expected
    sources = [photo, tmp_path / "missing.png", *[photo] * 8]
    given, (first, missing, *rest) = zip(*cams.predict_many(sources), strict=True)
    assert list(given) == sources and isinstance(missing, PhotoError)
    assert all(scores(answer) == pytest.approx(expected, abs=1e-4) for answer in (first, *rest))


def test_threads_cannot_mix_their_photos(cams, tiny_dataset):
    paths = [sample.path for sample in tiny_dataset.split("test")]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(cams.predict, paths))
    for answer, path in zip(together, paths, strict=True):
        assert scores(answer) == pytest.approx(scores(cams.predict(path)), abs=1e-5)


def test_models_share_one_pass_of_the_frozen_blocks(cams, trained, zero_shot, photo, calls):
    models = cams, czsl_core.load(trained("cds")), zero_shot
    alone = [model.predict(photo) for model in models]
    shared, blocks = Photo(photo), calls("run_block")
    assert [model.predict(shared) for model in models] == alone
    assert len(blocks) == 4 + 2, "the frozen tower once, and CAMS's own two blocks"


def test_moving_a_threshold_runs_neither_tower(cams, photo, calls):
    move = partial(cams.predict, cams.encode(photo), vocabulary="model")
    assert move(low=2).candidates == 12
    blocks, prompts = calls("run_block"), calls("encode_text")
    assert move(low=-1).candidates == 16 and not blocks and not prompts


def test_own_words_take_the_validated_filter_and_typed_ones_none(cams, photo):
    record = cams.model.record
    strict = replace(record.filters["similarity"].chosen, low=2.0)
    filters = {"similarity": replace(record.filters["similarity"], chosen=strict)}
    assert cams.predict(photo, vocabulary="model").candidates == 16, "none by default"
    cams.model.record = replace(record, filter="similarity", filters=filters)
    typed = {"attributes": record.attributes, "objects": record.objects}
    assert cams.predict(photo, vocabulary="model").candidates == 12
    assert cams.predict(photo, vocabulary="model", low=-1).candidates == 16
    assert cams.predict(photo, **typed).candidates == 16
    assert cams.predict(photo, **typed, filter="similarity").candidates == 12


@pytest.mark.parametrize("method", ["csp", "baseline", "cams", "cds"])
def test_words_never_trained_on_score_as_in_zero_shot(trained, zero_shot, photo, method):
    words = {"attributes": "wet, navy blue", "objects": "sock, flip flops"}
    answer = czsl_core.load(trained(method)).predict(photo, **words)
    assert scores(answer) == pytest.approx(scores(zero_shot.predict(photo, **words)))
    assert all(each.new for each in (*answer.pairs, *answer.attributes, *answer.objects))


def test_a_trained_word_cannot_swamp_a_new_one(cams, zero_shot, tiny_dataset):
    words = {"attributes": "blue, red, navy blue", "objects": "fence, net, sock"}
    winners = set()
    for sample in tiny_dataset.split("test"):
        ours, theirs = (m.predict(sample.path, **words).pairs[0] for m in (cams, zero_shot))
        is_new = theirs.attribute == "navy blue" or theirs.object == "sock"
        assert ours.new == is_new and (ours.name == theirs.name or not is_new)
        winners.add(is_new)
    assert True in winners


def test_trained_pairs_keep_their_order_among_new_words(cams, photo):
    own = cams.predict(photo, 99, attributes="blue, red", objects="fence, net")
    mixed = cams.predict(photo, 99, attributes="blue, teal, red", objects="fence, net")
    assert [pair.name for pair in mixed.pairs if not pair.new] == list(scores(own))
    assert {word.name for word in mixed.attributes if word.new} == {"teal"}


def test_case_repeats_and_accents_change_nothing(cams, photo):
    plain = cams.predict(photo, attributes=["red", "pur\u00e9ed"], objects=["fence"])
    messy = cams.predict(photo, attributes=" RED, red,, Pure\u0301ed", objects=["Fence", "fence "])
    assert messy == plain and plain.candidates == 2


def test_one_list_alone_is_paired_with_the_vocabularys_other(cams, photo):
    answer = cams.predict(photo, vocabulary="model", attributes="red, teal")
    assert (answer.vocabulary, answer.candidates) == ("typed", 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": " , ", "objects": "net"}, "list of attributes is empty"),
        ({"attributes": "a " * 30, "objects": "net"}, "too long for the text tower"),
        ({"attributes": map(str, range(1001)), "objects": map(str, range(1000))}, "past the limit"),
        ({"vocabulary": "missing.txt"}, "no vocabulary file"),
        ({"filter": "specificity"}, "has no specificity filter"),
        ({"attributes": "wet", "objects": "net", "low": 2}, "keeps no pair"),
        ({"filter": "none", "low": 0.5}, "does not take a threshold"),
        ({"filter": "simlar"}, "There is no filter"),
        ({"attributes": "wet", "objects": "net", "filter": "known"}, "trained on no pair"),
        ({"new_pairs": 50}, "use 0 to 1"),
        ({"top_k": 0}, "ask for at least 1"),
    ],
)
def test_bad_requests_get_a_clear_message(cams, photo, options, message):
    with pytest.raises(UserError, match=message):
        cams.predict(photo, **options)


def test_auto_chooses_the_words_by_the_margin_and_says_which(cams, zero_shot, photo, tiny_dataset):
    assert {cams.predict(s.path).vocabulary for s in tiny_dataset.split("val")[1::3]} == {"model"}
    cams.model.record = cams.model.with_calibration(min_object_margin=99).record
    assert cams.predict(photo).vocabulary == "model", "it is still like the training photos"
    cams.model.record = cams.model.with_calibration(ood_distance_factor=0).record
    for answer in (cams.predict(photo), zero_shot.predict(photo)):
        assert (answer.vocabulary, answer.candidates) == ("broad", len(broad_vocabulary()))
    with pytest.raises(UserError, match="no vocabulary of its own"):
        zero_shot.predict(photo, vocabulary="model")


def test_a_large_vocabulary_embeds_only_its_shortlist_and_only_once(
    zero_shot, photo, calls, tmp_path, monkeypatch
):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path))
    zero_shot.predict(photo, attributes="wet", objects="zeppelin")  # Embeds the broad objects.
    prompts = calls("encode_text")
    cold = zero_shot.rank(photo, **MANY)
    assert sum(map(len, prompts)) == 20 + 20 + 24
    assert (cold.top().candidates, cold.top().shortlist) == (400, 24)
    everything = zero_shot.rank(photo, exhaustive=True, **MANY)
    assert sum(map(len, prompts)) == 20 + 20 + 400 and everything.top().shortlist is None
    among_the_shortlist = (
        everything.probabilities[cold.ids] / everything.probabilities[cold.ids].sum()
    )
    assert cold.probabilities == pytest.approx(among_the_shortlist, abs=1e-5)
    warm = zero_shot.rank(photo, **MANY)
    assert np.array_equal(warm.probabilities, cold.probabilities)


def test_scores_are_a_frame_of_photos_by_pairs(cams, photo):
    pixels = np.asarray(Image.open(photo))
    with photo.open("rb") as opened:
        frame = cams.scores([photo, pixels, opened], filter="none")
    assert list(frame.index) == [str(photo), 1, 2] and frame.shape == (3, 16)
    expected = scores(cams.predict(photo, 16, vocabulary="model", filter="none"))
    assert all(row.to_dict() == pytest.approx(expected, abs=1e-4) for _, row in frame.iterrows())


def test_each_branch_has_a_frame_of_its_own(cams, photo):
    pairs = cams.predict(photo, 16, vocabulary="model", filter="none").pairs
    for branch in ("global", "composition", "attribute", "object"):
        frame = cams.scores([photo], branch=branch, filter="none")
        expected = {pair.name: pair.branches[branch] for pair in pairs}
        assert frame.iloc[0].to_dict() == pytest.approx(expected, abs=1e-4)
    typed = cams.scores([photo], branch="global", attributes=["red", "wet"], objects=["fence"])
    assert typed.iloc[0].isna().to_dict() == {"red fence": False, "wet fence": True}
    with pytest.raises(UserError, match="global, composition, attribute, object"):
        cams.scores([photo], branch="colour")


def test_embed_gives_the_backbones_unit_embeddings(zero_shot, photo):
    backbone = zero_shot.model.backbone
    pixels = backbone.preprocess(Image.open(photo))[None]
    (expected,) = backbone.lower(pixels, [POOLED])[POOLED].numpy()
    assert zero_shot.embed(photo)[0] == pytest.approx(expected / np.linalg.norm(expected), abs=1e-5)
    assert zero_shot.embed(photo.parent).shape == (96, 48) and zero_shot.embed([]).shape == (0, 48)
    with pytest.raises(PhotoError, match=r"missing\.png"):
        zero_shot.embed([photo, "missing.png"])


def test_known_answers_among_the_trained_pairs_alone(cams, photo):
    answer = cams.predict(photo.with_name("red-ladder-0.png"), 99, filter="known")
    assert len(answer.pairs) == 12 and all(pair.seen for pair in answer.pairs)


def test_the_share_of_new_pairs_multiplies_their_odds(cams, photo):
    def odds(**options):
        pairs = cams.predict(
            photo.with_name("red-ladder-0.png"), 99, vocabulary="model", **options
        ).pairs
        return sum(p.score for p in pairs if not p.seen) / sum(p.score for p in pairs if p.seen)

    assert odds(new_pairs=0.2) == pytest.approx(odds() / 4, rel=1e-3)
    assert odds(new_pairs=0) == 0


@pytest.mark.parametrize("kind", ["similarity", "specificity", "plausibility"])
def test_a_filter_with_no_stored_threshold_drops_pairs_and_says_so(trained, photo, kind, caplog):
    model = Predictor(czsl_core.load(trained("cds")).model.with_record(filters={}))
    assert model.predict(photo, vocabulary="model", filter=kind).candidates == 12 + 2
    assert f"no validated threshold for the {kind} filter" in caplog.text


def test_a_prediction_shows_as_a_table_in_which_words_stay_text(zero_shot, photo):
    answer = zero_shot.predict(photo, attributes=["<b>"], objects=["cup"])
    assert repr(answer).startswith("Prediction('<b> cup', score=1.00")
    assert "<td>&lt;b&gt;" in answer._repr_html_()


def test_a_folder_named_as_a_shipped_model_is_pointed_out(trained, tmp_path, monkeypatch, caplog):
    shutil.copytree(trained("csp"), tmp_path / "cams")
    monkeypatch.chdir(tmp_path)
    assert find_checkpoint("cams").is_absolute() and "write ./cams" in caplog.text
    assert czsl_core.load("./cams").model.record.method == "csp"
