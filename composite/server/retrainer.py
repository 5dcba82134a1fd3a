"""Retraining in a background thread, while the old model serves predictions."""

import logging
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Event, Thread, current_thread
from typing import Literal

from composite.edits.report import Report
from composite.errors import CompositeError
from composite.model.model import Model
from composite.server.reloader import ModelReloader, describe_error

_logger = logging.getLogger("composite")


@dataclass(frozen=True)
class RetrainingStatus:
    """The latest job. While it runs, `fraction` is the completed part of its `stage`.

    On success it has the resulting `version` and the `report`, and on failure the `error`.
    """

    state: Literal["idle", "running", "succeeded", "failed", "cancelled"] = "idle"
    stage: str | None = None
    fraction: float | None = None
    version: str | None = None
    report: Report | None = None
    error: str | None = None


class _CancelledError(Exception):
    """Raised from the progress callback, to abort training."""


class Retrainer:
    def __init__(self, reloader: ModelReloader) -> None:
        self.status = RetrainingStatus()
        self._reloader, self._cancellation = reloader, Event()
        self._thread: Thread | None = None

    def start_job(self, expected_version: str | None) -> None:
        """Return once the first stage has begun. An error before that is raised here."""
        started = Future[None]()
        Thread(target=self._run_job, args=(expected_version, started)).start()
        started.result()

    def cancel_job(self, *, wait: bool = False) -> None:
        """Abort the running job, if any, at its next progress update."""
        self._cancellation.set()
        if wait and self._thread:
            self._thread.join()

    def _run_job(self, expected_version: str | None, started: Future[None]) -> None:
        cancellation = Event()

        def update_status(stage: str, fraction: float) -> None:
            if cancellation.is_set():
                raise _CancelledError
            self.status = RetrainingStatus("running", stage, fraction)
            if not started.done():
                self._thread, self._cancellation = current_thread(), cancellation
                started.set_result(None)

        def retrain_model(model: Model) -> Report:
            report = model.retrain(on_progress=update_status, expected_version=expected_version)
            update_status("Saving", 0)
            return report

        try:
            report, version = self._reloader.apply_long_edit(retrain_model)
            self.status = RetrainingStatus("succeeded", version=version, report=report)
        except _CancelledError:
            self.status = RetrainingStatus("cancelled")
        except Exception as error:  # no caller is left to receive it, once the job has started
            if not started.done():
                started.set_exception(error)
                return
            message, with_traceback = describe_error(error), not isinstance(error, CompositeError)
            _logger.error("Retraining failed. %s", message, exc_info=with_traceback)
            self.status = RetrainingStatus("failed", error=self._reloader.strip_paths(message))
