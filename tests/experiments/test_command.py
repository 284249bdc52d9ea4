import json
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from czsl_core.backbones.base import Backbone
from czsl_core.data.images import content_hash
from czsl_core.models.lookup import load_model
from czsl_core.runtime import progress
from czsl_core.training.labels import with_shown_photos

ONE_RUN = ("--methods", "csp", "--seeds", 0, "--worlds", "closed")


def test_each_figure_is_what_evaluate_gives_for_that_run(benchmark, czsl, tiny_data, tmp_path):
    result = benchmark("--methods", "zero-shot", "linear-probe", "cams", "--seeds", 3, 4)

    assert result.status == 0
    assert len(result.rows) == 6
    row = result.rows["cams", "open", "none"]
    for run in row["runs"]:
        model = tmp_path / "out" / run["folder"]
        again = czsl("evaluate", "--model", model, "--data", tiny_data, "--world", "open", "--json")
        figures = json.loads(again.out)
        assert {name: figures[name] for name in row["mean"]} == {n: run[n] for n in row["mean"]}
    errors = [run["ece"] for run in row["runs"]]
    assert [run["seed"] for run in row["runs"]] == [3, 4]
    assert row["mean"]["ece"] == pytest.approx(np.mean(errors))
    assert 0 < row["std"]["ece"] == pytest.approx(np.std(errors, ddof=1))
    zero_shot = result.rows["zero-shot", "open", "none"]
    assert (len(zero_shot["runs"]), zero_shot["std"]["auc"]) == (1, None)

    gain, *_ = (d for d in result.summary["tables"][0]["differences"] if d["world"] == "open")
    probe = result.rows["linear-probe", "open", "none"]
    assert (gain["first"]["name"], gain["second"]["name"]) == ("linear-probe", "zero-shot")
    assert gain["auc"] == pytest.approx(probe["mean"]["auc"] - zero_shot["mean"]["auc"])
    assert 0 < gain["low"] < gain["high"]

    assert json.loads((tmp_path / "out/results.json").read_text()) == result.summary
    markdown = (tmp_path / "out/results.md").read_text()
    assert f"{100 * row['mean']['auc']:.1f} ± {100 * row['std']['auc']:.1f}" in markdown
    assert "published" not in markdown


@pytest.mark.parametrize(
    "flags", [(), ("--fast", "--set", "linear-probe.precision=bf16")], ids=["plain", "fast"]
)
def test_each_photo_that_is_used_passes_the_frozen_tower_once(
    benchmark, tiny_dataset, tmp_path, monkeypatch, flags
):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))
    passed, lower = [], Backbone.lower

    def counted(backbone, pixels, wanted):
        passed.extend(photo.shape for photo in pixels)
        return lower(backbone, pixels, wanted)

    monkeypatch.setattr(Backbone, "lower", counted)
    methods = "--methods", "zero-shot", "linear-probe", "baseline", "cams", "--seeds", 0
    changes = "--set", "image-size=24", "max-photos=30", "baseline.lora-rank=2"

    assert benchmark(*methods, *changes, *flags, "--worlds", "closed").status == 0

    shown = len(tiny_dataset.split("train"))  # Every pair keeps five, whatever the sample's size.
    scored = len(tiny_dataset.split("val")) + len(tiny_dataset.split("test"))
    assert passed == [(3, 24, 24)] * (shown + scored)
    assert "tiny-siglip at 24 pixels" in (tmp_path / "out/results.md").read_text()


def test_a_sample_is_the_one_that_train_takes_and_holds_the_curves_photos(
    benchmark, tiny_dataset, tiny_settings, tmp_path, monkeypatch
):
    monkeypatch.setattr("czsl_core.training.labels._MIN_PHOTOS_PER_PAIR", 2)
    sample = with_shown_photos(tiny_dataset, tiny_settings(max_photos=30)).photos("train")
    flags = "--methods", "few-shot", "--seeds", 0, "--worlds", "closed", "--photos-per-pair", 1

    result = benchmark(*flags, "--set", "max-photos=30")

    one_a_pair, whole = (
        load_model(tmp_path / "out" / row["runs"][0]["folder"]).photos.trained_on
        for row in result.summary["tables"][1]["rows"][1:]
    )
    assert len(sample) < len(tiny_dataset.photos("train"))
    assert one_a_pair < whole == {content_hash(photo.path) for photo in sample}


def test_differences_are_pooled_with_another_datasets(benchmark, tiny_data, tmp_path):
    other = Path(shutil.copytree(tiny_data.parent, tmp_path / "data")) / "other.csv"
    other.write_text(tiny_data.read_text().replace("red,ladder,test", "red,net,test", 1))
    flags = ("--methods", "zero-shot", "linear-probe", "--worlds", "closed")
    elsewhere = benchmark(*flags, "--out", tmp_path / "other", data=other)

    result = benchmark(*flags, "--pool", tmp_path / "other")

    (one,), (two,) = (each.summary["tables"][0]["differences"] for each in (result, elsewhere))
    (pooled,) = result.summary["pooled"]["differences"]
    assert one["auc"] != two["auc"]
    assert pooled["auc"] == pytest.approx((one["auc"] + two["auc"]) / 2)
    assert pooled["high"] - pooled["low"] < max(d["high"] - d["low"] for d in (one, two))
    markdown = (tmp_path / "out/results.md").read_text().partition("Pooled")[2]
    assert "other.csv" in markdown and f"{100 * pooled['auc']:+.1f}" in markdown
    assert "count twice" in benchmark(*flags, "--pool", tmp_path / "out").err
    assert "the test split" in benchmark(*flags, "--pool", tmp_path / "other", "--split", "val").err


def test_only_what_is_missing_is_run(benchmark, tmp_path):
    first = benchmark(*ONE_RUN)
    again = benchmark(*ONE_RUN)
    assert "Running" not in again.err
    assert again.summary == first.summary

    next(tmp_path.glob("out/runs/*/test-closed-none.json")).write_text("{")
    mended = benchmark(*ONE_RUN)
    assert mended.summary == first.summary
    assert "Epoch" not in mended.err

    on_validation = benchmark(*ONE_RUN, "--split", "val")
    assert "Epoch" not in on_validation.err
    assert on_validation.rows != first.rows
    assert benchmark(*ONE_RUN, "--set", "csp.word-lr=0.05").err.count("Epoch 1/") == 1


def test_changed_labels_are_not_answered_from_old_results(benchmark, tiny_data, tmp_path):
    copy = Path(shutil.copytree(tiny_data.parent, tmp_path / "data")) / tiny_data.name
    benchmark("--methods", "zero-shot")
    assert "Running" not in benchmark("--methods", "zero-shot", data=copy).err
    copy.write_text(copy.read_text().replace("red,ladder,test", "red,net,test", 1))
    assert "Running" in benchmark("--methods", "zero-shot", data=copy).err


def test_an_interrupted_run_goes_on_to_the_same_figures(benchmark, tmp_path):
    def interrupt(step):
        if step.stage == "training" and step.done == step.total - 1:
            raise KeyboardInterrupt

    with progress.watch(interrupt):
        assert benchmark(*ONE_RUN).status == 130
    resumed = benchmark(*ONE_RUN)

    assert "Epoch 2/2" in resumed.err
    assert "Epoch 1/2" not in resumed.err
    assert resumed.summary == benchmark(*ONE_RUN, "--out", tmp_path / "unbroken").summary


@pytest.mark.slow
def test_processes_share_the_runs_and_take_over_from_a_killed_one(
    benchmark, arguments, tiny_data, tmp_path
):
    flags = ("--methods", "csp", "--seeds", "0", "1", "--worlds", "closed")
    command = [sys.executable, "-m", "czsl_core", *arguments, "--data", tiny_data, *flags]
    other = subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.PIPE)
    try:
        # It says so once it holds the run's lock, and is then frozen until it is killed.
        assert any(b"Running csp-seed-0" in line for line in other.stderr)
        psutil.Process(other.pid).suspend()
        killer = threading.Thread(target=_kill_after, args=(other, tmp_path), daemon=True)
        killer.start()
        result = benchmark(*flags)
    finally:
        other.kill()
        other.communicate()

    events = re.findall(r"Running csp-seed-\d|Waiting", result.err)
    assert events == ["Running csp-seed-1", "Waiting", "Running csp-seed-0"]
    assert len(result.rows["csp", "closed", "none"]["runs"]) == 2


def _kill_after(process, folder):
    while not any(folder.glob("out/runs/csp-seed-1-*/test-*.json")):
        time.sleep(0.05)
    process.kill()


def test_a_failed_run_costs_only_its_own_row(benchmark, tmp_path):
    result = benchmark("--methods", "cams", "zero-shot", "--seeds", 0, "--set", "cams.blocks=9")

    assert result.status == 1
    assert {name for name, _, _ in result.rows} == {"zero-shot"}
    assert "only 4 blocks, not 9" in (tmp_path / "out/results.md").read_text()


def test_filters_and_the_photos_per_pair_curve(benchmark, tmp_path):
    result = benchmark(
        *("--methods", "linear-probe", "cds", "--seeds", 0, "--worlds", "open"),
        *("--filters", "similarity", "specificity", "--photos-per-pair", 2),
    )

    assert [(name, filter) for name, _, filter in result.rows] == [
        ("linear-probe", "similarity"),
        ("cds", "similarity"),
        ("cds", "specificity"),
    ]
    curve = {row["name"]: row["runs"][0]["folder"] for row in result.summary["tables"][1]["rows"]}
    for name, photos in (("cds, 2", 24), ("cds, all", 60)):
        config = json.loads((tmp_path / "out" / curve[name] / "config.json").read_text())
        assert config["training_photos"] == photos
    assert (tmp_path / "out/photos-per-pair.png").stat().st_size


def test_published_figures_stand_beside_measured_ones(benchmark, tiny_dataset, tmp_path):
    """UT-Zappos's layout and number of pairs, under the paper's own recipe."""
    root = tmp_path / "<b>zappos|"
    (root / "compositional-split-natural").mkdir(parents=True)
    (root / "images").symlink_to(tiny_dataset.samples[0].path.parent)
    unphotographed = [(f"made{n // 9}", f"up{n % 9}") for n in range(83 - 12)]
    for split in ("train", "val", "test"):
        pairs = [*tiny_dataset.pairs(split), *unphotographed * (split == "train")]
        lines = "\n".join(map(" ".join, pairs))
        (root / "compositional-split-natural" / f"{split}_pairs.txt").write_text(lines)
    records = [
        {"image": s.path.name, "attr": s.attribute, "obj": s.object, "set": s.split}
        for s in tiny_dataset.samples
    ]
    torch.save(records, root / "metadata_compositional-split-natural.t7")
    flags = ("--preset", "ut-zappos", "--backbone", "tiny-clip", "--methods", "cams", "--seeds", 0)
    flags += ("--set", "cams.epochs=1", "cams.batch-size=64", "cams.augment=full")

    result = benchmark(*flags, data=root)

    papers = {key[1:]: (row["published"] or {}).get("auc") for key, row in result.rows.items()}
    assert papers == {
        ("closed", "none"): 0.474,
        ("open", "none"): None,
        ("open", "similarity"): 0.403,
    }
    markdown = (tmp_path / "out/results.md").read_text()
    assert all("*published* (CAMS, Table" in x for x in markdown.splitlines() if " 76.6 " in x)
    assert "*published* (CAMS, Table 2)" in markdown
    assert r"\<b\>zappos\|" in markdown
    on_validation = benchmark(*flags, "--split", "val", "--worlds", "closed", data=root)
    assert on_validation.rows["cams", "closed", "none"]["published"] is None
    other_data = benchmark(*flags, "--methods", "zero-shot")
    assert other_data.rows["zero-shot", "closed", "none"]["published"] is None


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--methods", "troika"), "no method 'troika'"),
        (("--preset", "slow"), "no preset 'slow'"),
        (("--set", "speed=2"), "sets nothing"),
        (("--set", "epochs=many"), "valid integer"),
        (("--set", "epochs=0"), "greater than or equal to 1"),
        (("--set", "seed=1"), "use --seeds"),
        (("--photos-per-pair", 0), "below 1"),
        (("--worlds", "closed", "--filters", "similarity"), "Add open"),
        (("--methods", "cams", "--filters", "specificity"), "Only CDS"),
        (("--pool", "nowhere"), "run its benchmark first"),
        (("--seeds",), "Nothing would run"),
    ],
)
def test_a_mistake_is_refused_before_any_work(benchmark, tmp_path, flags, cause):
    result = benchmark(*flags)

    assert result.status == 1
    assert cause in result.err
    assert not (tmp_path / "out").exists()


def test_a_setting_with_two_values_is_refused(benchmark):
    result = benchmark("--set", "epochs=1")
    assert result.status == 1 and "gives epochs two values" in result.err
