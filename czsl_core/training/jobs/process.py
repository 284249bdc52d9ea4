"""The process that a `Job` starts: the trainer of `train.py`, reporting to the job's folder."""

import logging
import os
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path

import czsl_core
from czsl_core.errors import UserError
from czsl_core.models.record import Record
from czsl_core.runtime import progress
from czsl_core.training.jobs.job import Job, Status, stopped

log = logging.getLogger("czsl_core")

_REPORT_SECONDS = 0.5
_LOSSES_AN_EPOCH = 20


class Reporter(logging.Handler):
    """Gathers the trainer's progress and warnings. The lock is the handler's own."""

    def __init__(self, job: Job) -> None:
        super().__init__(logging.WARNING)
        self.job, self.status, self.started = job, job.last_report(), time.monotonic()
        self.shown = progress.Progress("", 0, 0)

    def emit(self, record: logging.LogRecord) -> None:
        self.status.warnings.append(record.getMessage())

    def advance(self, step: progress.Progress) -> None:
        if not self.shown.gives_way_to(step):
            return
        self.shown, message, epochs = step, f"{step.stage.capitalize()}.", self.status.epochs
        if step.stage == "training" and step.loss is not None:
            steps = step.total // epochs
            message = f"Training: epoch {(step.done - 1) // steps + 1} of {epochs}."
            if step.done % max(1, steps // _LOSSES_AN_EPOCH) == 0:
                self.status.losses.append((step.done / steps, step.loss))
        self.status = replace(self.status, message=message, fraction=step.done / (step.total or 1))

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
            os._exit(int(status.state != "finished"))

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
        request = job.request()
        with progress.watch(reporter.advance):
            trained = czsl_core.train(
                request.dataset,
                job.out,
                start_from=request.start_from,
                resume=True,
                **asdict(request.settings),
            )
    except Exception as error:
        log.removeHandler(reporter)
        log.exception("Training failed.")
        failed = replace(reporter.status, state="failed", message=_cause(error), fraction=None)
        reporter.end(failed)
    else:
        finished = replace(reporter.status, state="finished", fraction=1.0)
        message = _ending(trained.model.record)
        reporter.end(replace(finished, message=message, summary=trained.summary()))


def _ending(record: Record) -> str:
    if record.started_from:
        return f"Finished adding the photos to a copy of {record.started_from}."
    return f"Finished, keeping epoch {record.epoch} of {record.settings.epochs}."


def _cause(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"'{Path(error.filename).name}' could not be used ({error.strerror}): restore it."
    return f"Training failed with {type(error).__name__}: run/job/log.txt in its folder says more."


if __name__ == "__main__":
    main(*sys.argv[1:])
