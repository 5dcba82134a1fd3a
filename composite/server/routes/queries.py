"""The routes that need no token."""

import io
from typing import Annotated, Literal

from fastapi import APIRouter, Query, UploadFile
from fastapi.concurrency import run_in_threadpool
from PIL import Image
from pydantic import BaseModel

from composite.data.decoder import NamedFile, decode_image
from composite.model.prediction import Prediction
from composite.server.routes.types import AsciiResponse, JpegResponse, ServiceParameter

router = APIRouter(tags=["Prediction"])

_MAX_TOP_K = 100
_PREVIEW_SIDE = 384  # pixels


class Health(BaseModel):
    status: Literal["ok", "stale"]
    classes: int
    version: str
    problem: str | None


@router.post("/predict", response_model=list[Prediction])
async def predict(
    service: ServiceParameter,
    file: list[UploadFile],
    top_k: Annotated[int, Query(ge=1, le=_MAX_TOP_K)] = 5,
) -> AsciiResponse:
    """Return one record per `file`, in order. An unreadable file has an `error`."""
    return AsciiResponse(await service.batcher.predict(service.wrap_uploads(file), top_k))


@router.post("/preview", response_class=JpegResponse)
async def create_preview(service: ServiceParameter, file: UploadFile) -> JpegResponse:
    """Convert `file` to a small JPEG, for a format that a browser cannot show."""
    async with service.preview_lock:
        return JpegResponse(await run_in_threadpool(_encode_preview, *service.wrap_uploads([file])))


@router.get("/classes")
async def list_classes(service: ServiceParameter) -> list[str]:
    """Return the class names."""
    return service.model.classes


@router.get("/health")
async def get_health(service: ServiceParameter) -> Health:
    """The status is `stale` while the files are invalid, and the model in memory is served."""
    model, error = service.model, service.reloader.error
    return Health(
        status="stale" if error else "ok",
        classes=model.index.ntotal,
        version=model.version,
        problem=error and service.reloader.strip_paths(error),
    )


def _encode_preview(file: NamedFile) -> bytes:
    image, buffer = decode_image(file, _PREVIEW_SIDE, "fast"), io.BytesIO()
    fractions = min(image.aspect_ratio, 1), min(1 / image.aspect_ratio, 1)
    width, height = (max(round(_PREVIEW_SIDE * fraction), 1) for fraction in fractions)
    Image.fromarray(image.pixels).resize((width, height)).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
