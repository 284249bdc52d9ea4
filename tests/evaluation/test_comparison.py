"""Whether the new model is better than the old one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import czsl_core
from czsl_core.evaluation.comparison import compare, paired_interval
from czsl_core.models.answers import Answer
from czsl_core.models.field_figures import FieldJudge
from czsl_core.prediction import FieldScore

RIGHT, WRONG = ("red", "hat"), ("blue", "hat")


def compared(fixed, broken, same, **options):
    outcomes = [(RIGHT, WRONG)] * fixed + [(WRONG, RIGHT)] * broken + [(RIGHT, RIGHT)] * same
    new, old = (
        [Answer((RIGHT,), pair, 1.0, path=Path(str(at))) for at, pair in enumerate(pairs)]
        for pairs in zip(*outcomes, strict=True)
    )
    return compare(("new", "old"), new, old[::-1], FieldJudge({}), **options)


def test_the_interval_is_bonett_and_prices():
    # With 17 fixed and 5 broken of 102: 12 / 102, and sqrt(22 - 12² / 102) / 102.
    low, high = paired_interval(np.repeat([1, -1, 0], [16, 4, 80]))
    assert (low, high) == pytest.approx((0.11765 - 1.96 * 0.04448, 0.11765 + 1.96 * 0.04448), 1e-3)


@pytest.mark.parametrize(
    ("counts", "opening"),
    [
        ((16, 4, 80), "new is better than old: 96.0% right against 84.0% on 100 photos of seen"),
        ((4, 16, 80), "new is worse than old"),
        ((3, 0, 0), "These photos cannot decide"),
        ((0, 0, 50), "These photos cannot decide"),
    ],
)
def test_the_verdict(counts, opening):
    assert compared(*counts).sentences()[0].startswith(opening)


def test_photos_that_only_the_loser_learned_may_hide_its_win():
    assert compared(4, 16, 80, learned_only_by=(28, 0)).verdict == "undecided"
    assert compared(16, 4, 80, learned_only_by=(28, 0)).verdict == "better"
    assert compared(16, 4, 80, learned_only_by=(0, 28)).verdict == "undecided"


def test_with_fields_each_labelled_one_counts():
    def answer(**values):
        fields = {name: FieldScore(value, 1.0, True) for name, value in values.items()}
        return Answer((RIGHT, ("wool", "hat")), RIGHT, 1.0, path=Path("1"), fields=fields)

    judge = FieldJudge({"red": "colour", "wool": "material", "tall": "size"})
    new, old = answer(colour="red", material="wool", size="x"), answer(colour="red", material="fur")
    found = compare(("new", "old"), [new], [old], judge)
    assert (found.accuracy, found.rival_accuracy, str(*found.fixed)) == (1, 0.5, "fur → wool")


def test_on_the_training_photos_unseen_pairs_have_a_verdict_too(tiny_data, tmp_path):
    table = pd.read_csv(tiny_data).drop(columns="split")
    table["image"] = [str(tiny_data.parent / name) for name in table.image]
    for method in ("few-shot", "linear-probe"):
        czsl_core.train(table, tmp_path / method, method=method, backbone="tiny-siglip")
    result = czsl_core.evaluate(
        tmp_path / "few-shot", table, compare_with=[tmp_path / "linear-probe", "zero-shot"]
    )
    for seen, rival in zip(result.comparisons, result.rivals, strict=True):
        own, theirs = result.first_answers, rival.first_answers
        for found, kind in ((seen, "trained"), (seen.withheld, "new")):
            assert found.photos == getattr(own, kind).photos == getattr(theirs, kind).photos
            assert found.accuracy == pytest.approx(getattr(own, kind).accuracy)
            assert found.rival_accuracy == pytest.approx(getattr(theirs, kind).accuracy)
        assert seen.withheld.sentences()[0] in seen.sentences()[1]
    assert json.loads(json.dumps(result.to_dict()))["comparisons"]["zero-shot"]["withheld"][
        "verdict"
    ]


def test_corrected_photos_count_for_the_model_that_learned_them(czsl, tiny_data, tmp_path):
    truth = pd.read_csv(tiny_data).drop(columns="split")
    truth["image"] = [str(tiny_data.parent / name) for name in truth.image]
    # The shop called its green things blue, and its corrections also bring photos that are new.
    corrections, is_new = truth[truth.attribute == "green"], truth.index % 4 == 0
    truth[~is_new].replace("green", "blue").to_csv(shop := tmp_path / "shop.csv", index=False)
    corrections.to_csv(relabel := tmp_path / "relabel.csv", index=False)
    for name, data in (("old", [shop]), ("new", [shop, relabel])):
        czsl_core.train(data, tmp_path / name, backbone="tiny-siglip")

    models = "--model", tmp_path / "new", "--compare-with", tmp_path / "old"
    shown = czsl("evaluate", "--data", shop, relabel, *models, "--report", tmp_path / "report").out
    assert (
        "new is better than old" in shown
        and "Fixed (this model is right, and old is wrong):" in shown
    )
    assert (tmp_path / "report/fixed.png").is_file()
    figures = json.loads(czsl("evaluate", "--data", shop, relabel, *models, "--json").out)
    found = figures["comparisons"]["old"]
    assert found["photos"] == (~is_new | (truth.attribute == "green")).sum()
    assert found["accuracy"] == figures["accuracy"]
    assert len({change["path"] for change in found["fixed"]} & {*corrections.image}) >= 20
