"""Ctrl-C, a kill, a full disk and NaN, and what a resume makes of each."""

import errno
import math
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import czsl_core
from czsl_core.collection.csv_export import PredictionTable
from czsl_core.errors import UserError
from czsl_core.methods.csp import Csp
from czsl_core.models.record import read_record
from czsl_core.runtime import progress
from czsl_core.training.addition import AddedPhotos
from czsl_core.training.new_model import NewModel
from czsl_core.training.run import Run
from czsl_core.training.trainer import train

RANDOM = {"dropout": 0.2, "attention_dropout": 0.1, "word_dropout": 0.2, "patch_dropout": 0.25}


def at_step(step, action):
    def watcher(now):
        if now.stage == "training" and now.done == step:
            action()

    return progress.watch(watcher)


def ctrl_c():
    """Do what Python does on Ctrl-C. The signal itself is ignored in a shell's background job."""
    raise KeyboardInterrupt


def assert_same_run(folder, unbroken):
    """The records hold the tensors' checksums, so equal records are equal weights, bit for bit."""
    assert read_record(folder) == read_record(unbroken)
    one, other = ([replace(e, seconds=0) for e in Run(f).history()] for f in (folder, unbroken))
    assert one == other
    assert {p.name for p in folder.iterdir()} == {p.name for p in unbroken.iterdir()}


@pytest.fixture
def interrupted(tmp_path, tiny_dataset, tiny_settings):
    """A CSP run that was stopped in its third epoch."""
    with pytest.raises(KeyboardInterrupt), at_step(12, ctrl_c):
        train(tiny_dataset, tiny_settings("csp"), tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("cams", {"words": "soft", "lora_rank": 2, "lora_dropout": 0.1}),
        ("cds", {"averaging": 1.0, "augment": "flip"}),
        ("cds", {"specificity": "diversity", "augment": "full"}),
        ("csp", {"precision": "fp16"}),
    ],
)
def test_a_resume_ends_where_an_unbroken_run_does(
    tmp_path, tiny_dataset, tiny_settings, trained, method, options
):
    settings = tiny_settings(method, **RANDOM, **options)
    for step in (3, 8, 17):  # Before anything is saved, after CDS's warm-up, in the last epoch.
        with pytest.raises(KeyboardInterrupt), at_step(step, ctrl_c):
            train(tiny_dataset, settings, tmp_path, resume=True)
    train(tiny_dataset, settings, tmp_path, resume=True)
    assert_same_run(tmp_path, trained(method, **RANDOM, **options))


@pytest.mark.parametrize(
    ("method", "options", "first_steps"),
    [
        (
            "cams",
            {"words": "soft", "lora_rank": 2, "lora_dropout": 0.1},
            [1, 4, 10],
        ),
        ("cds", {"averaging": 1.0, "augment": "flip"}, [1, 4, 10]),
    ],
)
def test_a_long_epoch_goes_on_from_its_middle(
    tmp_path, monkeypatch, tiny_dataset, tiny_settings, trained, method, options, first_steps
):
    settings, starts = tiny_settings(method, **RANDOM, **options), []
    unbroken = trained(method, **RANDOM, **options)
    monkeypatch.setattr("czsl_core.training.loop.SECONDS_BETWEEN_SAVES", 0)
    for step in (3, 9, None):
        reported = []

        def watcher(now, reported=reported, step=step):
            if now.stage == "training":
                reported.append(now.done)
                if now.done == step:
                    ctrl_c()

        with suppress(KeyboardInterrupt), progress.watch(watcher):
            train(tiny_dataset, settings, tmp_path, resume=True)
        starts.append(reported[0])
    assert starts == first_steps
    assert_same_run(tmp_path, unbroken)


def test_after_ctrl_c_the_command_resumes_with_the_runs_own_settings(
    czsl, interrupted, tiny_data, trained
):
    assert czsl_core.load(interrupted).predict(tiny_data.parent / "red-fence-0.png").pairs
    resume = ("train", "--data", tiny_data, "--out", interrupted, "--resume")
    with at_step(17, ctrl_c):
        stopped = czsl(*resume)
    assert stopped.status == 130 and "--resume" in stopped.err
    assert czsl(*resume).status == 0
    assert_same_run(interrupted, trained("csp"))
    assert "already finished" in czsl(*resume).err


KILLED_WHILE_SAVING = """
import os, signal, sys
from czsl_core.cli import main

sync = os.fsync

def die_in_the_second_epochs_save(descriptor):
    if os.path.exists(sys.argv[1]):
        os.ftruncate(descriptor, 10)
        os.kill(os.getpid(), signal.SIGKILL)
    sync(descriptor)

os.fsync = die_in_the_second_epochs_save
main(sys.argv[2:])
"""


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_write_loses_nothing(
    tmp_path, tiny_data, tiny_dataset, tiny_settings, trained
):
    settings = tiny_settings("csp")
    with pytest.raises(KeyboardInterrupt), at_step(1, ctrl_c):
        train(tiny_dataset, settings, tmp_path)
    script = [sys.executable, "-c", KILLED_WHILE_SAVING, Run(tmp_path).state_file]
    killed = subprocess.run([*script, "train", "--data", tiny_data, "--out", tmp_path, "--resume"])
    assert killed.returncode == -signal.SIGKILL
    assert czsl_core.load(tmp_path).model.record.epoch == 1
    train(tiny_dataset, settings, tmp_path, resume=True)
    assert_same_run(tmp_path, trained("csp"))


def test_a_full_disk_at_any_write_leaves_a_whole_model(
    tmp_path, monkeypatch, tiny_dataset, tiny_settings, trained
):
    short = {"epochs": 2, "batch_size": 30}
    settings, unbroken = tiny_settings("csp", **short), trained("csp", **short)
    for room in range(1, 100):
        folder = tmp_path / str(room)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", with_room_for(room))
            try:
                train(tiny_dataset, settings, folder)
                break
            except UserError as error:
                assert "No space left on device" in str(error) and "--resume" in error.hint
        assert not list(folder.rglob("*.partial"))
        if room > 3:  # The plan, the first weights, their photos and their config.json.
            czsl_core.load(folder)
        train(tiny_dataset, settings, folder, resume=True)
        assert_same_run(folder, unbroken)
    assert 10 < room < 99


def nan_loss(method, encoding, tables, targets):
    return {"pair": tables["pair"].sum() * math.nan}


def overflow_in_the_last_step(method):
    method.log_scale.fill_(100)


@pytest.mark.parametrize(
    "fault", [("losses", nan_loss), ("after_epoch", overflow_in_the_last_step)], ids=lambda f: f[0]
)
def test_nan_stops_with_the_cause_and_keeps_the_best_model(
    tmp_path, monkeypatch, tiny_dataset, tiny_settings, fault
):
    with (
        at_step(7, lambda: monkeypatch.setattr(Csp, *fault)),
        pytest.raises(UserError, match=r"NaN .* epoch 2, .* kept: lower the learning rates"),
    ):
        train(tiny_dataset, tiny_settings("csp"), tmp_path)
    model = czsl_core.load(tmp_path).model
    assert model.record.epoch == 1
    assert all(tensor.isfinite().all() for tensor in model.method.state_dict().values())


def test_a_rate_that_is_far_too_high_stops_the_run(tmp_path, tiny_dataset, tiny_settings):
    with pytest.raises(UserError, match="NaN or infinite in epoch 1, and no epoch had finished"):
        train(tiny_dataset, tiny_settings("cams", lr=1000.0), tmp_path)


def test_running_out_of_gpu_memory_names_the_remedy(tmp_path, tiny_dataset, tiny_settings):
    def exhaust():
        raise torch.OutOfMemoryError

    with at_step(1, exhaust), pytest.raises(UserError, match="out of memory") as refusal:
        train(tiny_dataset, tiny_settings("csp"), tmp_path)
    assert "--accumulation 2" in refusal.value.hint


def test_an_existing_run_is_never_overwritten_unasked(
    tmp_path, tiny_dataset, tiny_settings, trained
):
    folder = shutil.copytree(trained("cams"), tmp_path / "run")
    with pytest.raises(UserError, match="already holds a run"):
        train(tiny_dataset, tiny_settings("csp"), folder)
    with pytest.raises(KeyboardInterrupt), at_step(12, ctrl_c):  # In its third epoch.
        train(tiny_dataset, tiny_settings("csp"), folder, overwrite=True)
    assert czsl_core.load(folder).model.record == read_record(trained("cams"))
    train(tiny_dataset, tiny_settings("csp"), folder, resume=True)
    assert_same_run(folder, trained("csp"))


def with_room_for(writes):
    """An `os.fsync` for a disk that is full after so many files."""
    left = iter(range(writes))

    def sync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    return sync


def test_a_full_disk_leaves_a_finished_model_until_its_successor_is_whole(
    tmp_path, monkeypatch, tiny_dataset, tiny_settings, trained
):
    short = {"epochs": 1, "batch_size": 30}
    old, new, found = read_record(trained("cams")), read_record(trained("csp", **short)), []
    for room in range(100):
        folder = shutil.copytree(trained("cams"), tmp_path / str(room))
        with monkeypatch.context() as patch, suppress(UserError):
            patch.setattr(os, "fsync", with_room_for(room))
            train(tiny_dataset, tiny_settings("csp", **short), folder, overwrite=True)
        found.append(czsl_core.load(folder).model.record)
        if found[-1] != old:
            break
    assert len(found) > 8 and found[-1] == new


def test_an_unfinished_model_says_so(interrupted, caplog):
    assert "stopped early" in czsl_core.load(interrupted).summary()[0]
    assert (
        "is unfinished" in caplog.text
        and "stopped early" in (interrupted / "README.md").read_text()
    )


@pytest.fixture
def more_photos(tiny_dataset):
    return replace(
        tiny_dataset, samples=tuple(replace(s, split="train") for s in tiny_dataset.split("test"))
    )


@pytest.mark.parametrize("in_place", [False, True])
def test_a_failed_addition_resumes_as_that_addition(
    tmp_path, monkeypatch, trained, more_photos, in_place
):
    base = shutil.copytree(trained("csp"), tmp_path / "base")
    out = base if in_place else tmp_path / "grown"
    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(os, "fsync", with_room_for(1))
        czsl_core.train(more_photos, out, start_from=base, overwrite=in_place)
    record = czsl_core.train(more_photos, out, resume=True).model.record
    assert (record.started_from, record.training_photos) == ("base", 60 + 18)


def test_a_finished_run_is_not_resumed_as_an_addition(tmp_path, trained, more_photos):
    folder = shutil.copytree(trained("csp"), tmp_path / "run")
    with pytest.raises(UserError, match="trains a new model, and cannot be resumed as another job"):
        czsl_core.train(more_photos, folder, start_from=folder, resume=True)


def test_someones_own_readme_is_not_replaced(tmp_path, tiny_dataset, tiny_settings):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UserError, match="files that one would replace"):
        train(tiny_dataset, tiny_settings("csp"), tmp_path, resume=True)
    assert list(tmp_path.iterdir()) == [tmp_path / "README.md"]


def test_two_runs_cannot_share_a_folder(interrupted, tiny_dataset, tiny_settings):
    with Run(interrupted).locked(), pytest.raises(UserError, match="Another process is training"):
        train(tiny_dataset, tiny_settings("csp"), interrupted, resume=True)


def test_a_resume_refuses_other_settings_other_data_and_a_damaged_state(
    interrupted, tiny_dataset, tiny_settings
):
    with pytest.raises(UserError, match="started with batch_size 12"):
        train(tiny_dataset, tiny_settings("csp", batch_size=8), interrupted, resume=True)
    fewer = replace(tiny_dataset, samples=tiny_dataset.samples[1:])
    with pytest.raises(UserError, match="photos or labels have changed"):
        train(fewer, tiny_settings("csp"), interrupted, resume=True)
    state = Run(interrupted).state_file
    state.write_bytes(state.read_bytes()[:-100])
    with pytest.raises(UserError, match="is damaged: start again"):
        train(tiny_dataset, tiny_settings("csp"), interrupted, resume=True)


def test_a_resumed_run_keeps_the_runtime_that_it_started_with(
    tmp_path, tiny_dataset, tiny_settings
):
    settings = tiny_settings("csp")
    train(tiny_dataset, settings, tmp_path / "unbroken", fast=True)
    with pytest.raises(KeyboardInterrupt), at_step(8, ctrl_c):
        train(tiny_dataset, settings, tmp_path / "stopped", fast=True)
    with pytest.raises(UserError, match="started in int8"):
        train(tiny_dataset, settings, tmp_path / "stopped", resume=True, fast=False)
    czsl_core.train(tiny_dataset, tmp_path / "stopped", resume=True)
    assert_same_run(tmp_path / "stopped", tmp_path / "unbroken")


@pytest.mark.parametrize("job", [AddedPhotos, NewModel])
def test_a_run_that_is_slow_to_start_does_not_replace_one_that_finished_meanwhile(
    tmp_path, monkeypatch, tiny_dataset, tiny_settings, trained, job
):
    other, prepare = trained("csp"), job.prepare
    start = (
        str(Path(__file__).parents[1] / "fixtures/format-3/cams") if job is AddedPhotos else None
    )

    def while_another_run_finishes(self):
        prepare(self)
        shutil.copytree(other, tmp_path, dirs_exist_ok=True)

    monkeypatch.setattr(job, "prepare", while_another_run_finishes)
    with pytest.raises(UserError, match="already holds a run"):
        train(tiny_dataset, tiny_settings("cds"), tmp_path, start_from=start)
    assert_same_run(tmp_path, other)


def test_a_users_files_in_the_folder_are_untouched(tmp_path, tiny_dataset, tiny_settings):
    own = [tmp_path / name for name in ("photos-20240131.json", "weights-00000001.safetensors")]
    for path in own:
        path.write_text("mine")
    for seed in (0, 1):
        record = train(tiny_dataset, tiny_settings("csp", seed=seed), tmp_path, overwrite=True)
    assert [path.read_text() for path in own] == ["mine", "mine"]
    stored = {path.name for path in tmp_path.glob("*-*")} - {path.name for path in own}
    assert stored == {file.name for file in record.files.values()}


def test_a_users_folder_named_as_a_runs_is_not_emptied(tmp_path, tiny_dataset, tiny_settings):
    (tmp_path / "run/folds").mkdir(parents=True)
    with pytest.raises(UserError, match="files that one would replace"):
        train(tiny_dataset, tiny_settings("csp"), tmp_path)


@pytest.mark.parametrize("name", ["index.html", "report.json", "curve.png"])
def test_a_report_does_not_replace_a_users_file(czsl, trained, tiny_data, tmp_path, name):
    (tmp_path / name).write_text("{}")
    result = czsl("evaluate", "--model", trained("csp"), "--data", tiny_data, "--report", tmp_path)
    assert result.status == 1 and name in result.err and (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize("stop", [KeyboardInterrupt, OSError(errno.ENOSPC, "No space left")])
def test_an_unfinished_table_never_replaces_the_earlier_one(
    czsl, trained, tiny_data, tmp_path, monkeypatch, stop
):
    table, add, rows = tmp_path / "tags.csv", PredictionTable.add, []
    table.write_text("the earlier table")

    def add_a_few(self, *row):
        assert table.read_text() == "the earlier table"  # As a kill would leave it.
        rows.append(add(self, *row))
        if len(rows) == 3:
            raise stop

    monkeypatch.setattr(PredictionTable, "add", add_a_few)
    assert czsl("predict", tiny_data.parent, "--model", trained("csp"), "--csv", table).status
    assert table.read_text() == "the earlier table" and [*tmp_path.iterdir()] == [table]
