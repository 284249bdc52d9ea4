from collections import Counter
from itertools import product

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from czsl_core.backbones import load_backbone
from czsl_core.data.dataset import Dataset
from czsl_core.evaluation.evaluator import Evaluator
from czsl_core.experiments.bootstrap import paired_interval, pooled_interval, resampled_aucs
from czsl_core.experiments.measurement import with_few_photos
from czsl_core.experiments.overrides import parse_overrides
from czsl_core.experiments.plan import Plan
from czsl_core.experiments.published import published
from czsl_core.methods.presets import make_settings
from czsl_core.metrics import evaluate_scores, find_finalists
from czsl_core.models.model import TOWER, Model
from czsl_core.training.tuning import tune_probe


def test_the_probe_takes_the_settings_that_validate_best(tiny_dataset, monkeypatch):
    tried = {"inverse_penalty": (1e-4, 3.0, 100.0), "zero_shot_weight": (2.0, 0.25)}
    monkeypatch.setattr("czsl_core.training.tuning.TRIED", tried)
    settings = make_settings(
        "linear-probe", backbone="tiny-siglip", precision="fp32", zero_shot_weight=7
    )
    model = Model.zero_shot(load_backbone(settings.backbone))
    train, val = (Evaluator(model, tiny_dataset, split) for split in ("train", "val"))
    zero_shot = val.run("open")

    def auc(trial):
        attributes, objects = (
            LogisticRegression(C=trial[0], max_iter=2000)
            .fit(train.embeddings[TOWER].double(), [sample.pair[role] for sample in train.samples])
            .predict_log_proba(val.embeddings[TOWER].double())
            for role in (0, 1)
        )
        words = (attributes[:, :, None] + objects[:, None, :]).reshape(len(val.samples), -1)
        scores = words + trial[1] * next(zero_shot.raw())
        return evaluate_scores(scores, zero_shot.labels, zero_shot.pairs, zero_shot.seen).auc

    both = tune_probe(load_backbone(settings.backbone), tiny_dataset, settings, tried, ("open",))
    one = tune_probe(
        load_backbone(settings.backbone), tiny_dataset, settings, ["inverse_penalty"], ("open",)
    )

    best = max(product(*tried.values()), key=auc)
    assert (both.inverse_penalty, both.zero_shot_weight) == best != (1e-4, 2.0)
    assert one.zero_shot_weight == 7


def test_the_probe_ignores_the_other_methods_settings_and_tunes_only_what_is_not_set():
    overrides = parse_overrides(["epochs=9", "linear-probe.inverse-penalty=5"])
    plan = Plan(methods=("linear-probe",), seeds=(1, 2), preset="c-gqa", overrides=overrides)

    (recipe,) = plan.tables()[0].rows[0].recipes

    assert recipe.settings == make_settings(
        "linear-probe", backbone=plan.backbone, inverse_penalty=5
    )
    assert recipe.tuned == ("zero_shot_weight",)


def test_pairing_finds_a_gain_that_is_smaller_than_the_spread_over_photos():
    random = np.random.default_rng(0)
    pairs, seen = np.array([(a, o) for a in range(3) for o in range(3)]), np.arange(9) < 6
    labels, noise = random.integers(9, size=200), random.normal(size=(200, 9))
    weak, strong = (noise + lead * np.eye(9)[labels] for lead in (1.5, 1.7))
    before, after = (
        resampled_aucs(find_finalists(scores, seen), labels, pairs, seen)
        for scores in (weak, strong)
    )
    low, high = paired_interval([after], [before])

    aucs = [evaluate_scores(scores, labels, pairs, seen).auc for scores in (weak, strong)]
    assert 0 < low < aucs[1] - aucs[0] < high
    assert paired_interval([after], [before[::-1]])[0] < 0
    assert paired_interval([before], [before]) == (0, 0)


def test_the_interval_widens_with_the_spread_over_seeds():
    seeds = [[0.4] * 1000, [0.6] * 1000]
    assert paired_interval(seeds, [[0.45] * 1000]) == pytest.approx((-0.05, 0.15))


def test_pooling_two_datasets_narrows_the_interval_by_the_root_of_two():
    draws = np.random.default_rng(0).normal(size=20_000)
    assert pooled_interval([draws]) == pytest.approx((-1.96, 1.96), abs=0.05)
    assert pooled_interval([draws, draws + 2]) == pytest.approx((1 - 1.386, 1 + 1.386), abs=0.05)


def test_fewer_photos_are_a_subset_of_more_and_leave_the_other_splits(tiny_dataset):
    two, four = (with_few_photos(tiny_dataset, count, seed=1) for count in (2, 4))

    assert Counter(s.pair for s in two.split("train")) == dict.fromkeys(two.vocabulary.seen, 2)
    assert set(two.samples) < set(four.samples) < set(tiny_dataset.samples)
    assert (two.split("val"), two.split("test")) == tuple(map(tiny_dataset.split, ("val", "test")))
    assert two != with_few_photos(tiny_dataset, 2, seed=2)


def test_each_ablation_changes_only_its_own_settings_and_shares_the_whole_model():
    plan = Plan(methods=("cams", "cds"), preset="ut-zappos", ablations=("cams", "cds"))
    tables = {table.key: table for table in plan.tables()}
    whole = {row.name: vars(row.recipes[0].settings) for row in tables.pop("methods").rows}

    def changes(row):
        settings = vars(row.recipes[0].settings)
        return dict(settings.items() - whole[settings["method"]].items())

    found = {key: {row.name: changes(row) for row in table.rows} for key, table in tables.items()}
    assert found == {
        "cams-branches": {"+".join(b): {"branches": b} for b in ("g", "ao", "gao", "cao")}
        | {"g+c+a+o": {}},
        "cams-gate": {"no gate": {"gate": False}, "gate": {}},
        "cams-blocks": {f"M={m}": {"blocks": m} for m in (1, 5, 12)} | {"M=9": {}},
        "cds-modules": {
            "SPM": {"branches": "c", "specificity": "none"},
            "3branch": {"specificity": "none"},
            "DDS": {"specificity": "diversity"},
            "CDS": {},
        },
        "cds-filters": {"CDS": {}},
    }
    assert [r.filter for r in tables["cds-filters"].rows] == ["none", "similarity", "specificity"]


@pytest.mark.parametrize(
    ("backbone", "auc"), [("ViT-B-32", 0.405), ("ViT-B-32:laion2b_e16", 0.474), ("ViT-L-14", 0.474)]
)
def test_the_published_figure_is_that_of_the_same_backbone_if_there_is_one(backbone, auc):
    listed = {"train": frozenset((str(number), "boot") for number in range(83))}
    plan = Plan(methods=("cams",), overrides={"*": {"backbone": backbone}})
    closed = plan.tables()[0].rows[0]
    assert published(plan, Dataset("shoes", (), listed), closed)["auc"] == auc
    assert published(plan, Dataset("others", ()), closed) is None


def test_overrides_are_typed_and_may_name_a_method():
    assert parse_overrides(["lr=1e-3", "cams.gate=false", "templates=a photo of|the"]) == {
        "*": {"lr": 0.001, "templates": ("a photo of", "the")},
        "cams": {"gate": False},
    }
