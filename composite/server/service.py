"""The state that the routes share."""

import asyncio
from threading import Lock

from fastapi import HTTPException, UploadFile

from composite.data.decoder import NamedFile
from composite.edits.report import Diagnosis
from composite.model.model import Model
from composite.runtime.device import run_in_temporary_thread
from composite.server.batcher import Batcher
from composite.server.middleware import Limits
from composite.server.reloader import ModelReloader
from composite.server.retrainer import Retrainer


class Service:
    def __init__(self, model: Model, unknown_rate: float, limits: Limits) -> None:
        self.unknown_rate, self.limits = unknown_rate, limits
        self.reloader = ModelReloader(model)
        self.batcher = Batcher(self.reloader, unknown_rate)
        self.retrainer = Retrainer(self.reloader)
        self.preview_lock = asyncio.Lock()  # a decoded image can take gigabytes
        self._diagnosis: tuple[str, Diagnosis] | None = None
        self._diagnosis_lock = Lock()

    @property
    def model(self) -> Model:
        """The served model. Read it once per request, because a reload replaces it."""
        return self.reloader.model

    def wrap_uploads(self, uploads: list[UploadFile]) -> list[NamedFile]:
        if len(uploads) > self.limits.max_files:
            raise HTTPException(413, f"A request can have {self.limits.max_files} files at most.")
        return [NamedFile(upload.filename or "file", upload.file) for upload in uploads]

    def diagnose_model(self) -> tuple[str, Diagnosis]:
        """Return the served version and its findings, which are computed once per version."""
        with self._diagnosis_lock:
            model = self.model
            if not self._diagnosis or self._diagnosis[0] != model.version:
                self._diagnosis = model.version, run_in_temporary_thread(model.diagnose)
            return self._diagnosis
