"""The routes that list, show, move and remove stored images."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Query, Response

from composite.edits.report import Report
from composite.model.model import Model
from composite.model.photos import MissingPhotoError
from composite.reports.pages import encode_data_url
from composite.runtime.device import run_in_temporary_thread
from composite.server.routes.types import (
    VERSION_HEADER,
    EditorParameter,
    JpegResponse,
    NewName,
    PhotoId,
    ServiceParameter,
)

router = APIRouter(tags=["Stored images"])

_MAX_THUMBNAIL_COUNT = 6
_THUMBNAIL_SIDE = 256  # pixels


@router.get("/photos")
def list_thumbnails(
    service: ServiceParameter,
    name: str,
    limit: Annotated[int, Query(ge=1, le=_MAX_THUMBNAIL_COUNT)] = _MAX_THUMBNAIL_COUNT,
) -> list[str]:
    """Return thumbnails of the first `limit` images of the class `name`, as data URLs."""

    def read_thumbnails(model: Model = service.model) -> list[bytes | None]:
        return [model.read_thumbnail(photo.id) for photo in model.list_photos(name)[:limit]]

    return list(map(encode_data_url, filter(None, run_in_temporary_thread(read_thumbnails))))


@router.get("/photos/ids")
def list_photo_ids(service: ServiceParameter, response: Response, name: str) -> list[str]:
    """Return the IDs of all stored images of the class `name`."""
    model = service.model
    response.headers[VERSION_HEADER] = model.version
    return [photo.id for photo in run_in_temporary_thread(lambda: model.list_photos(name))]


@router.get("/photos/thumbnail", response_class=JpegResponse)
def read_thumbnail(service: ServiceParameter, id: PhotoId) -> JpegResponse:
    """Return the thumbnail of the stored image `id`, as a JPEG."""
    model = service.model
    with suppress(MissingPhotoError):
        if thumbnail := run_in_temporary_thread(lambda: model.read_thumbnail(id, _THUMBNAIL_SIDE)):
            return JpegResponse(thumbnail)
    raise HTTPException(404, f"The image {id} is not stored, or has no cached thumbnail.")


@router.post("/photos/relabel")
def relabel_photos(
    editor: EditorParameter,
    ids: Annotated[list[PhotoId], Body(min_length=1)],
    to: Annotated[NewName, Body()],
    case_sensitive: Annotated[bool, Body()] = False,
) -> Report:
    """Move the images `ids` to the class `to`, which may be new. An emptied class is removed."""
    return editor.apply_edit(Model.relabel, ids, to, case_sensitive=case_sensitive)


@router.post("/photos/remove")
def remove_photos(
    editor: EditorParameter, ids: Annotated[list[PhotoId], Body(min_length=1, embed=True)]
) -> Report:
    """Remove the images `ids`. An emptied class is removed."""

    def remove_and_report(model: Model, expected_version: str | None) -> Report:
        model.remove_photos(ids, expected_version=expected_version)
        assert model.report
        return model.report

    return editor.apply_edit(remove_and_report)
