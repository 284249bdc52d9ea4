"""The process that a `Job` starts: the trainer of `train.py`, reporting to the job's folder."""

import logging
import os
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import czsl_core
from czsl_core.errors import UserError
from czsl_core.methods.settings import ClosedFormSettings, Settings
from czsl_core.models.record import Record
from czsl_core.runtime import progress
from czsl_core.training.auto import contenders
from czsl_core.training.jobs.job import Job, JobRequest, Status, stopped
from czsl_core.training.run import Run

if TYPE_CHECKING:
    from czsl_core.predictor import Predictor

log = logging.getLogger("czsl_core")

_REPORT_SECONDS = 0.5
_LOSSES_AN_EPOCH = 20


class Reporter(logging.Handler):
    """Gathers the trainer's progress and warnings. The lock is the handler's own."""

    def __init__(self, job: Job) -> None:
        super().__init__(logging.WARNING)
        self.job, self.status, self.started = job, job.last_report(), time.monotonic()
        self.shown = progress.Progress("", 0, 0)
        self.run, self.title, self.history_read = job.run, "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.status.warnings:
            self.status.warnings.append(message)

    def follow(self, run: Run, epochs: int, title: str) -> None:
        """Report on this run from now on, keeping the losses of the epochs that it has saved."""
        self.run, self.title, self.shown = run, title, progress.Progress("", 0, 0)
        history = run.history()
        losses = [point for point in self.status.losses if point[0] <= len(history)]
        self.status = replace(self.status, epochs=epochs, history=history, losses=losses)

    def advance(self, step: progress.Progress) -> None:
        if not self.shown.gives_way_to(step):
            return
        self.shown, message, epochs = step, f"{step.stage.capitalize()}.", self.status.epochs
        if step.stage == "training" and step.loss is not None and 0 < epochs <= step.total:
            steps = step.total // epochs
            message = f"Training: epoch {(step.done - 1) // steps + 1} of {epochs}."
            if step.done % max(1, steps // _LOSSES_AN_EPOCH) == 0:
                self.status.losses.append((step.done / steps, step.loss))
        fraction = step.done / max(step.total, 1)
        self.status = replace(self.status, message=self.title + message, fraction=fraction)
        # Read in the trainer's own thread, where it cannot overlap a write.
        if time.monotonic() - self.history_read > _REPORT_SECONDS:
            self.status = replace(self.status, history=self.run.history())
            self.history_read = time.monotonic()

    def keep_reporting(self, max_seconds: float) -> None:
        """Run in a thread, so that the cap holds even inside one long step."""
        while time.monotonic() - self.started < max_seconds:
            self._report(self.status)
            time.sleep(_REPORT_SECONDS)
        self.end(stopped(self.status, f"Stopped at the limit of {max_seconds / 60:.3g} minutes"))

    def end(self, status: Status) -> None:
        self.acquire()  # Never released, so that no later report can replace this one.
        try:
            self._report(status)
        finally:
            os._exit(0 if status.state == "finished" else 1)

    def _report(self, status: Status) -> None:
        self.acquire()
        try:
            self.job.report(replace(status, seconds=time.monotonic() - self.started))
        except UserError as error:  # A full disk. The trainer's own writes will say so.
            print(error, file=sys.stderr)
        finally:
            self.release()


def main(out: str, max_seconds: str = "inf") -> None:
    job = Job(Path(out))
    reporter = Reporter(job)
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    log.addHandler(reporter)
    threading.Thread(target=reporter.keep_reporting, args=[float(max_seconds)], daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(5)  # Someone is waiting for a prediction, and nobody for one step.
    try:
        with progress.watch(reporter.advance):
            message, summary = _train_all(job, reporter)
    except Exception as error:
        log.removeHandler(reporter)
        log.exception("Training failed.")
        failed = replace(reporter.status, state="failed", message=_cause(error), fraction=None)
        reporter.end(failed)
    else:
        finished = replace(reporter.status, state="finished", fraction=1.0)
        reporter.end(replace(finished, message=message, summary=summary))


def _train_all(job: Job, reporter: Reporter) -> tuple[str, list[str]]:
    """How the job ended, and how its models did."""
    request = job.request()
    if request.rival is None:
        trained = _train(request, job.run, request.settings, reporter, title="")
        return _ending(trained.model.record), trained.summary()
    other_run = Run(job.out.with_name(request.rival.name))
    summary = []
    for run, settings in ((other_run, request.rival.settings), (job.run, request.settings)):
        title = f"{run.folder.name}: "
        trained = _train(request, run, settings, reporter, title)
        summary += [title + sentence for sentence in trained.summary()[:2]]
    return f"Finished training {other_run.folder.name} and {job.out.name}.", summary


def _train(
    request: JobRequest, run: Run, settings: Settings, reporter: Reporter, title: str
) -> "Predictor":
    if not run.finished:
        epochs = contenders(settings, request.dataset)[-1].epochs
        reporter.follow(run, 0 if request.start_from else epochs, title)
    return czsl_core.train(
        request.dataset,
        run.folder,
        start_from=request.start_from,
        resume=True,
        fast=request.fast,
        **asdict(settings),
    )


def _ending(record: Record) -> str:
    if record.started_from:
        return f"Finished adding the photos to a copy of {record.started_from}."
    if not isinstance(record.settings, ClosedFormSettings):
        return (
            f"Finished {record.method}, keeping epoch {record.epoch} of {record.settings.epochs}."
        )
    return f"Finished {record.method}."


def _cause(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"'{Path(error.filename).name}' could not be used ({error.strerror}): restore it."
    return f"Training failed with {type(error).__name__}: run/job/log.txt in its folder says more."


if __name__ == "__main__":
    main(*sys.argv[1:])
