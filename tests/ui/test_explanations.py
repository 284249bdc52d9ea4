"""The causes of disagreements, and users' words staying text."""

import csv
import io
import math

import pytest

from czsl_core.collection.csv_export import predictions_csv
from czsl_core.evaluation.report import Confusion
from czsl_core.explain.disagreement import find_cause
from czsl_core.predictor import Predictor
from czsl_core.ui.components import reasons
from czsl_core.ui.components.markup import percent, table, tag
from czsl_core.ui.tabs.evaluate import _confusion


@pytest.mark.parametrize(
    ("margin", "said"),
    [(0.0, "1.0"), (math.log(3.2), "3.2"), (math.log(41), "41"), (9, "over 1,000")],
)
def test_a_lead_in_logits_reads_as_a_ratio(margin, said):
    assert reasons.times(margin) == said


def test_a_bias_of_nothing_is_never_blamed(registry, tiny_data):
    level = Predictor(registry.shared("cams").model.with_calibration(bias=0.0))
    ranking = level.rank(tiny_data.with_name("red-fence-0.png"), vocabulary="model")
    assert "balance" not in ranking.terms(0)
    biased = Predictor(level.model.with_calibration(bias=100.0))
    tilted = biased.rank(tiny_data.with_name("red-fence-0.png"), vocabulary="model")
    best = tilted.top(1).pairs[0]
    said = reasons.cause(tilted, (best.attribute, best.object), ("red", "fence"))
    assert not best.seen and "because of <b>the bias between seen and unseen pairs" in said


def test_a_cause_tells_a_branch_from_the_vocabulary_and_the_filter(registry, tiny_data):
    photo = tiny_data.with_name("red-fence-0.png")
    ranking = registry.shared("cams").rank(photo, vocabulary="model", low=2)
    assert find_cause(ranking, ("red", "rocket")).kind == "absent"
    assert find_cause(ranking, ("red", "ladder")).kind == "filtered"
    cause = find_cause(ranking, ("blue", "fence"))
    assert cause.kind == "term"
    assert cause.term != "object"  # Both are fences.
    assert cause.margin > 0


@pytest.mark.parametrize(
    ("truth", "answer", "said"),
    [
        (
            ("suede", "boots ankle"),
            ("suede", "shoes flats"),
            "suede ankle boots predicted as suede flats",
        ),
        (("red",), ("pink",), "red predicted as pink"),
    ],
)
def test_a_confusion_of_pairs_or_of_one_fields_values_is_in_ordinary_english(truth, answer, said):
    assert said in _confusion(Confusion(truth, answer, 2, [])).striptags()


def test_words_stay_text_in_html():
    word = '"><u>&'
    escaped = "&#34;&gt;&lt;u&gt;&amp;"
    assert tag("p.a", word, title=word) == f'<p class="a" title="{escaped}">{escaped}</p>'
    assert table([word], [[word]]).count(escaped) == 3  # A phone shows the heading in the cell.


def test_words_stay_text_in_a_spreadsheet(registry, tiny_data):
    photo = tiny_data.with_name("red-fence-0.png")
    answer = registry.shared("cams").predict(photo, attributes=["=1+1"], objects=['@a,"b'])
    content = predictions_csv([("-x.png", answer)]).decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(content))
    assert (row["image"], row["attribute"], row["object"]) == ("'-x.png", "'=1+1", "'@a,\"b")


def test_a_probability_is_never_rounded_to_certainty():
    assert [percent(p) for p in (0.001, 0.126, 0.999)] == ["<1%", "13%", ">99%"]
