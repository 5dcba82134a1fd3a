"""The routes that summarize and edit classes."""

from typing import Annotated

from fastapi import APIRouter, Body, Form, UploadFile
from pydantic import BaseModel

from composite.edits.report import Report
from composite.model.model import Model
from composite.server.routes.types import (
    MAX_NAME_LENGTH,
    ClassName,
    EditorParameter,
    NewName,
    ServiceParameter,
)
from composite.storage.history import HistoryEntry

router = APIRouter(tags=["Classes"])


class ModelSummary(BaseModel):
    """`counts` pairs each class name with its number of images."""

    name: str
    version: str
    counts: list[tuple[str, int]]
    history: list[HistoryEntry]
    can_retrain: bool
    unknown_rate: float
    max_files: int
    max_megabytes: int


@router.get("/model")
def summarize_model(service: ServiceParameter) -> ModelSummary:
    """Return the `version`, with the image `counts` by class and the `history` of that version."""
    model = service.model
    return ModelSummary(
        name=service.reloader.directory.name.encode(errors="replace").decode(),
        version=model.version,
        counts=list(model.counts.items()),
        history=model.history(),
        can_retrain=model.can_retrain,
        unknown_rate=service.unknown_rate,
        max_files=service.limits.max_files,
        max_megabytes=service.limits.max_megabytes,
    )


@router.post("/classes")
def add_images(
    editor: EditorParameter,
    name: Annotated[str, Form(max_length=MAX_NAME_LENGTH)],
    file: list[UploadFile],
    move: Annotated[bool, Form()] = False,
    case_sensitive: Annotated[bool, Form()] = False,
) -> Report:
    """Add or extend the class `name`. With `move`, an image of another class is relabeled."""
    files = editor.service.wrap_uploads(file)
    return editor.apply_edit(Model.add, name, files, move=move, case_sensitive=case_sensitive)


@router.delete("/classes", status_code=204)
def remove_class(editor: EditorParameter, name: str) -> None:
    """Remove the class `name` and its images."""
    editor.apply_edit(Model.remove, name)


@router.post("/classes/rename", status_code=204)
def rename_class(
    editor: EditorParameter, name: Annotated[ClassName, Body()], to: Annotated[NewName, Body()]
) -> None:
    """Give the class `name` the unused name `to`."""
    editor.apply_edit(Model.rename, name, to)


@router.post("/classes/merge")
def merge_classes(
    editor: EditorParameter,
    names: Annotated[list[ClassName], Body(min_length=1)],
    into: Annotated[NewName, Body()],
    case_sensitive: Annotated[bool, Body()] = False,
) -> Report:
    """Move all images of the classes `names` to the class `into`, which may be new."""
    return editor.apply_edit(Model.merge, names, into, case_sensitive=case_sensitive)
