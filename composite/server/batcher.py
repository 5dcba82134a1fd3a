"""Dynamic batching: requests that arrive during inference form the next batch."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

from composite.data.decoder import NamedFile
from composite.model.prediction import Prediction
from composite.server.reloader import ModelReloader

_FULL_BATCH_SIZE = 32  # files, after which no more requests join a batch


@dataclass(frozen=True)
class _Request:
    files: list[NamedFile]
    top_k: int
    future: asyncio.Future[list[Prediction]]


class Batcher:
    """It never waits for more requests, so a single request starts immediately."""

    def __init__(self, reloader: ModelReloader, unknown_rate: float) -> None:
        self._reloader, self._unknown_rate = reloader, unknown_rate
        self._queue, self._executor = deque[_Request](), ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None

    async def predict(self, files: list[NamedFile], top_k: int) -> list[Prediction]:
        request = _Request(files, top_k, asyncio.get_running_loop().create_future())
        self._queue.append(request)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._process_queue())
        return await request.future

    async def _process_queue(self) -> None:
        while self._queue:
            batch = list[_Request]()
            while self._queue and sum(len(request.files) for request in batch) < _FULL_BATCH_SIZE:
                batch.append(self._queue.popleft())
            job = asyncio.wrap_future(self._executor.submit(self._predict_batch, batch))
            await asyncio.wait([job])
            for index, request in enumerate(batch):
                if request.future.cancelled():
                    continue
                if error := job.exception():
                    request.future.set_exception(error)
                else:
                    request.future.set_result(job.result()[index])

    def _predict_batch(self, batch: list[_Request]) -> list[list[Prediction]]:
        files = [file for request in batch for file in request.files]
        top_k = max(request.top_k for request in batch)
        predictions = self._reloader.model.predict_each(files, top_k, self._unknown_rate)
        responses = [list(islice(predictions, len(request.files))) for request in batch]
        for request, response in zip(batch, responses, strict=True):
            for prediction in response:
                del prediction.get("matches", [])[request.top_k :]
        return responses
