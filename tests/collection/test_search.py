import json
import shutil
from pathlib import Path

import pytest

import czsl_core
from czsl_core.collection.index import build_index, list_folder
from czsl_core.collection.query import Query, parse_query
from czsl_core.collection.search import Searcher, read_query
from czsl_core.vocabulary import Vocabulary, normalise

ATTRIBUTES = {word: word for word in ("rusty", "red", "hot", "orange", "polka dot")} | {
    "gray": "grey"
}
OBJECTS = {word: word for word in ("car", "hot dog", "dog", "orange", "berry", "knife", "shoes")}


@pytest.mark.parametrize(
    ("typed", "attributes", "object_"),
    [
        ("rusty car", ("rusty",), "car"),
        ("  A photo of a Rusty, red  CARS!", ("rusty", "red"), "car"),
        ("red and gray shoe", ("red", "grey"), "shoes"),
        ("polka_dot", ("polka dot",), None),
        ("hot dog", (), "hot dog"),
        ("orange", (), "orange"),
        ("orange berries", ("orange",), "berry"),
        ("knives", (), "knife"),
        ("chartreuse car", ("chartreuse",), "car"),
        ("rusty steam engine", ("rusty",), "steam engine"),
        ("dog in car", (), None),
        ("zeppelin", (), None),
    ],
)
def test_a_query_is_read_as_its_words(typed, attributes, object_):
    query = parse_query(typed, ATTRIBUTES, OBJECTS)
    assert (query.attributes, query.object) == (attributes, object_)


def _names(frame, count):
    return [Path(image).stem.rpartition("-")[0] for image in frame.image[:count]]


@pytest.mark.parametrize("method", ["cams", "baseline"])
def test_attribute_and_object_must_both_hold(tiny_data, trained, method):
    model = czsl_core.load(trained(method))
    found = czsl_core.search(tiny_data.parent, "red fence", model=model)
    assert _names(found, 7) == ["red-fence"] * 7
    assert found.score.is_monotonic_decreasing
    assert 1 >= found.score[0] > 3 * found.score.median() >= 0


def test_a_word_alone_and_an_unseen_pair(tiny_data, tiny_cams):
    def best(count, *query, **words):
        return _names(czsl_core.search(tiny_data.parent, *query, model=tiny_cams, **words), count)

    assert all(name.startswith("green") for name in best(15, "green"))
    assert all(name.endswith("ladder") for name in best(15, "ladders"))
    assert best(3, attribute="Red", object="ladder") == ["red-ladder"] * 3


@pytest.mark.parametrize(
    ("attributes", "object_", "matches"),
    [
        (("red",), None, True),
        ((), "hat", True),
        (("red", "woven"), "cap", True),
        (("red",), "hat", False),
        (("red", "blue"), None, False),
        ((), None, False),
    ],
)
def test_a_label_matches_when_one_object_has_all_the_words(attributes, object_, matches):
    label = [("red", "cap"), ("woven", "cap"), ("old", "hat")]
    assert Query.of(attributes, object_).matches(label) == matches


@pytest.mark.parametrize("typed", ["sku-114", "SKU-114", "new sku-114"])
def test_photos_that_were_given_a_word_come_first_for_it(tiny_data, tiny_cams, typed):
    index = build_index(tiny_cams.model, list_folder(tiny_data.parent))
    labels = {photo: [("new", normalise("sku-114"))] for photo in index.photos[::12]}
    query = read_query(typed, Vocabulary.of(["new"], [normalise("sku-114")]))
    searcher = Searcher(index)
    rows, scores = searcher.rank(query, labels=labels)
    assert scores[:8].tolist() == [1] * 8
    by_model = searcher.rank(query)[0].tolist()
    assert rows.tolist() == sorted(by_model, key=lambda row: row % 12 != 0)


def test_a_score_does_not_depend_on_the_other_photos(tiny_data, tiny_cams, tmp_path):
    shutil.copy(tiny_data.parent / "blue-net-0.png", tmp_path)
    for query in ("red fence", "chartreuse fence", "a fence in the rain"):
        among = czsl_core.search(tiny_data.parent, query, model=tiny_cams).set_index("image").score
        alone = czsl_core.search(tmp_path, query, model=tiny_cams).score[0]
        assert alone == pytest.approx(among[str(tiny_data.parent / "blue-net-0.png")], rel=1e-3)


def test_the_command_finds_a_likeness_with_zero_shot(czsl, tiny_data):
    example = tiny_data.parent / "blue-net-0.png"
    asked = "search", tiny_data.parent, "--model", "zero-shot", "--backbone", "tiny-siglip"
    lines = [
        json.loads(line) for line in czsl(*asked, "--like", example, "--json").out.splitlines()
    ]
    assert len(lines) == 96
    assert lines[0] == {"image": str(example), "score": pytest.approx(1, abs=0.002)}
    assert all("blue-net" in line["image"] for line in lines[:4])
    table = czsl(*asked[:2], "red", "fence", *asked[2:], "--top-k", 3)
    assert len(table.out.splitlines()) == 3
    assert "the attribute 'red' and the object 'fence'" in table.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "nothing to search for"),
        ((" ",), "query is empty"),
        (("red " * 100,), "too long"),
        (("red", "--object", "net"), "not both"),
        (("red", "--top-k", "0"), "at least 1"),
        (("--like", "nowhere.jpg"), "no such file"),
    ],
)
def test_a_bad_question_is_refused(czsl, tiny_data, trained, arguments, message):
    result = czsl("search", tiny_data.parent, *arguments, "--model", trained("cams"))
    assert result.status == 1
    assert message in result.err


def test_a_folder_without_photos_is_refused(czsl, tmp_path):
    assert "holds no photos" in czsl("search", tmp_path, "red").err
    assert "no folder" in czsl("search", tmp_path / "nowhere", "red").err
