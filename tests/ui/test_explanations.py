"""The causes of disagreements, and users' words staying text."""

import csv
import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from czsl_core.collection.csv_export import predictions_csv
from czsl_core.explain.disagreement import branch_margins, find_cause
from czsl_core.methods.fusion import fuse
from czsl_core.ui.components.markup import percent, table, tag


@pytest.mark.parametrize("fusion", ["probability", "logit", "log-product"])
@given(seed=st.integers(0, 1_000))
def test_the_branches_leads_sum_to_the_fused_lead(fusion, seed):
    names = ("global", "composition", "attribute", "object")
    drawn = torch.randn(4, 1, 2, generator=torch.Generator().manual_seed(seed), dtype=torch.double)
    logits, shares = dict(zip(names, drawn, strict=True)), {"global": 0.3, "composition": 0.7}
    primitives = [(logits[name], torch.arange(2)) for name in names[2:]]
    ((winner, rival),) = fuse(fusion, {b: logits[b] for b in shares}, shares, primitives, 0.4)
    odds = {name: tuple(values[0].softmax(-1).tolist()) for name, values in logits.items()}
    leads = branch_margins(odds, fusion, shares, 0.4)
    assert sum(leads.values()) == pytest.approx(float(winner - rival), abs=1e-9)


def test_a_cause_tells_a_branch_from_the_vocabulary_and_the_filter(registry, tiny_data):
    photo = tiny_data.with_name("red-fence-0.png")
    ranking = registry.shared("cams").rank(photo, vocabulary="model", low=2)
    assert find_cause(ranking, ("red", "rocket")).kind == "absent"
    assert find_cause(ranking, ("red", "ladder")).kind == "filtered"
    cause = find_cause(ranking, ("blue", "fence"))
    assert cause.kind == "branch"
    assert cause.branch != "object"  # Both are fences.
    assert cause.winner > cause.rival


def test_words_stay_text_in_html():
    word = '"><u>&'
    escaped = "&#34;&gt;&lt;u&gt;&amp;"
    assert tag("p.a", word, title=word) == f'<p class="a" title="{escaped}">{escaped}</p>'
    assert table([word], [[word]]).count(escaped) == 2


def test_words_stay_text_in_a_spreadsheet(registry, tiny_data):
    photo = tiny_data.with_name("red-fence-0.png")
    answer = registry.shared("cams").predict(photo, attributes=["=1+1"], objects=['@a,"b'])
    content = predictions_csv([("-x.png", answer)]).decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(content))
    assert (row["image"], row["attribute"], row["object"]) == ("'-x.png", "'=1+1", "'@a,\"b")


def test_a_probability_is_never_rounded_to_certainty():
    assert [percent(p) for p in (0.001, 0.126, 0.999)] == ["<1%", "13%", ">99%"]
