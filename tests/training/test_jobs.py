import errno
import time
from dataclasses import replace
from pathlib import Path

import pytest

from czsl_core.errors import UserError
from czsl_core.models.record import read_record
from czsl_core.training.jobs.estimate import Estimate, estimate
from czsl_core.training.jobs.job import Job, Status
from czsl_core.training.trainer import train

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tiny_dataset, tiny_settings, tmp_path):
    jobs = []

    def start(dataset=tiny_dataset, max_seconds=None, **overrides):
        settings = tiny_settings("csp", **overrides)
        jobs.append(Job.start(dataset, settings, tmp_path / "job", max_seconds=max_seconds))
        return jobs[-1]

    yield start
    for job in jobs:
        job.stop()


def wait(job, until=lambda status: False):
    while (status := job.status()).state == "running" and not until(status):
        time.sleep(0.01)
    return status


def test_a_stopped_and_resumed_job_gives_the_trainers_own_model(
    start, tiny_dataset, tiny_settings, tmp_path
):
    job = start(epochs=40)
    # An epoch can be resumed from once its state is saved, just after its history is.
    assert wait(job, lambda status: job.run.state_file.exists()).state == "running"
    with pytest.raises(UserError, match="being trained"):
        job.resume()

    found_again = Job(tmp_path / "job")
    found_again.stop()
    stopped = job.status()
    assert stopped.state == "stopped"
    assert 0 < len(stopped.history) < 40

    found_again.resume()
    finished = wait(job)
    assert (finished.state, len(finished.history)) == ("finished", 40)
    assert finished.history[0] == stopped.history[0]
    epochs = [epoch for epoch, _ in finished.losses]
    assert epochs == sorted(set(epochs))
    assert epochs[-1] == 40
    direct = train(tiny_dataset, tiny_settings("csp", epochs=40), tmp_path / "direct")
    assert read_record(job.out).files == direct.files
    for again in (job.resume, start):
        with pytest.raises(UserError, match=r"has finished|already holds a run"):
            again()


def test_a_failure_is_reported_in_the_trainers_words(start, tiny_dataset):
    status = wait(start(replace(tiny_dataset, samples=tiny_dataset.samples[:1])))

    assert status.state == "failed"
    assert "fewer than two pairs" in status.message


def test_a_capped_job_stops_itself(start):
    status = wait(start(max_seconds=0.3, epochs=100_000))

    assert status.state == "stopped"
    assert "limit of 0.005 minutes" in status.message


def test_a_job_that_was_killed_is_not_left_running(start):
    job = start(epochs=100_000)
    job._process().kill()

    assert wait(job).state == "failed"


@pytest.mark.parametrize("operation", ["read_bytes", "replace"])
def test_a_read_and_a_write_that_overlap_on_windows_both_succeed(tmp_path, monkeypatch, operation):
    real, refusals = getattr(Path, operation), [PermissionError(errno.EACCES, "In use")] * 3

    def as_on_windows(*arguments):
        if refusals:
            raise refusals.pop()
        return real(*arguments)

    job = Job(tmp_path)
    job.folder.mkdir(parents=True)
    monkeypatch.setattr(Path, operation, as_on_windows)
    job.report(Status(message="Half way."))
    assert job.last_report().message == "Half way."
    assert not refusals


def test_a_folder_without_a_job_says_so(tmp_path):
    for ask in (Job(tmp_path).status, Job(tmp_path).stop, Job(tmp_path).resume):
        with pytest.raises(UserError, match="no training job"):
            ask()


def test_the_estimate_counts_the_work_that_is_left(
    tiny_dataset, tiny_settings, tmp_path, monkeypatch
):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "cache"))

    def one_second(work):  # For each timed batch: of 2 photos, or of 4 prompts.
        work()
        return 1

    monkeypatch.setattr("czsl_core.training.jobs.estimate._time", one_second)
    monkeypatch.setenv("CZSL_DEVICE", "cpu")
    settings = tiny_settings(epochs=1)

    fresh = estimate(tiny_dataset, settings)
    assert (fresh.photos, fresh.words) == ((60 + 18) / 2, (16 + 4 + 4) / 4)
    assert estimate(tiny_dataset, tiny_settings(augment="flip")).photos == (120 + 18) / 2
    assert estimate(tiny_dataset, tiny_settings(epochs=10)).steps > 9 * fresh.steps

    train(tiny_dataset, settings, tmp_path / "run")
    assert estimate(tiny_dataset, settings) == Estimate(0, 0, fresh.steps)
    assert estimate(tiny_dataset, tiny_settings(words="soft")).words > 10 * fresh.words


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(5, "under a minute"), (50, "about 1 minute"), (1900, "about 30 minutes"), (1e4, "3 hours")],
)
def test_an_estimate_is_no_more_exact_than_it_can_be(seconds, words):
    assert Estimate(seconds, 0, 0).describe().endswith(words)
