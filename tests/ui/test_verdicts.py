"""How Compare judges each model against a typed true pair, and how confidence is explained."""

from dataclasses import replace
from itertools import permutations

import pytest

from czsl_core.models.record import ConfidenceThresholds
from czsl_core.prediction import FieldScore, GroupScore
from czsl_core.predictor import Predictor
from czsl_core.ranking import Ranking
from czsl_core.ui.components import confidence
from czsl_core.ui.components.markup import percent
from czsl_core.ui.components.photo_panel import Question, redundant_vocabularies
from czsl_core.ui.options import Options
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.verdicts import Verdict, judge
from czsl_core.ui.tabs.compare import ask_each


@pytest.mark.parametrize(
    ("truth", "outcome", "reason"),
    [
        ("red fences", "right", "“red fence”, is the true pair"),
        ("red net", "wrong", "It takes the object for “fence”. “red net” is ranked"),
        ("blue fence", "wrong", "it takes the attribute for “red”"),
        ("canvas fence", "not judged", "“canvas” is not among the attributes"),
    ],
)
def test_every_verdict_has_a_reason(registry, photo, truth, outcome, reason):
    verdict = judge(registry.shared("cams").rank(photo, vocabulary="model"), truth)
    assert verdict.outcome == outcome
    assert reason in verdict.reason


def test_a_category_is_right_for_each_of_its_kinds_of_shoe(registry, photo):
    ranking = registry.shared("zero-shot").rank(
        photo, attributes=["leather"], objects=["boots mid-calf", "boots ankle"]
    )
    assert judge(ranking, "leather boots").outcome == "right"
    verdicts = {judge(ranking, f"leather {kind} boots").outcome for kind in ("mid-calf", "ankle")}
    assert verdicts == {"right", "wrong"}


def test_the_same_top_prediction_says_why_it_is_right_or_wrong(registry, photo, monkeypatch):
    ranking = registry.shared("zero-shot").rank(photo, vocabulary="broad")
    prediction = ranking.top(1)
    monkeypatch.setattr(Ranking, "best_pair", ("sitting", "cat"))

    def verdict_if(colour: str, is_confident: bool) -> Verdict:
        described = replace(
            prediction,
            description=[GroupScore("colour", colour, 0.9)] * is_confident,
            fields={"colour": FieldScore(colour, 0.9, is_confident)},
        )
        monkeypatch.setattr(Ranking, "top", lambda *_: described)
        return judge(ranking, "white cat")

    for said, outcome, reason in (
        (("white", True), "right", "also describes the cat as “white”"),
        (("white", False), "wrong", "not confident enough of “white”"),
        (("brown", True), "wrong", "takes the colour for “brown”"),
    ):
        verdict = verdict_if(*said)
        assert verdict.outcome == outcome
        assert reason in verdict.reason


def test_the_order_of_ticking_changes_nothing(registry, tmp_path):
    service = Service(registry, Options().limits(), tmp_path, tmp_path)
    question = Question(service, None, "cat.jpg", "cams", "model")
    for names in permutations(["zero-shot", "cds", "baseline"]):
        everyone = ask_each(question, list(names), "")
        assert [each.model.name for each in everyone] == ["Baseline", "CDS", "Zero-shot"]
        assert everyone[-1].lender is everyone[1].model


def test_confidence_is_explained_by_the_figure_that_decides_it(registry, photo):
    model = registry.shared("cams").model
    photo = registry.shared("cams").encode(photo.with_name("red-fence-0.png"))

    def explained(max_distance: float = 9.0, **thresholds: float) -> tuple[str, Ranking]:
        calibrated = model.with_calibration(
            thresholds=ConfidenceThresholds(**thresholds), max_distance=max_distance
        )
        ranking = Predictor(calibrated).rank(photo, vocabulary="model")
        return confidence.explain(ranking, photo), ranking

    said, ranking = explained(max_distance=1e-9)
    assert not ranking.top(1).sure
    assert "nearest seen pair, which is above the threshold of 0.000." in said
    said, ranking = explained(object=0.01)
    of_object = percent(ranking.top(1).objects[0].score)
    assert said == (
        f"The probability of the object “fence”, summed over all its attributes, is {of_object}, "
        "which reaches the threshold of 1%."
    )
    said, ranking = explained(pair=1.01)
    of_pair = percent(ranking.top(1).pairs[0].score)
    assert said.endswith(f"“red fence” is {of_pair}, which is below the threshold of 101%.")


def test_only_vocabularies_that_make_a_difference_are_offered(registry):
    cams = registry.shared("cams")
    assert redundant_vocabularies(cams) == []
    assert redundant_vocabularies(Predictor(cams.model.with_record(filter="known"))) == ["model"]
    assert redundant_vocabularies(registry.shared("zero-shot")) == ["model", "known", "broad"]
