"""The routes that list and restore versions."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from composite.server.routes.types import VERSION_HEADER, EditorParameter, ServiceParameter
from composite.storage import repository
from composite.storage.history import HistoryEntry

router = APIRouter(tags=["History"])

_Steps = Annotated[int, Query(ge=1)]


@router.get("/history")
async def list_versions(service: ServiceParameter, response: Response) -> list[HistoryEntry]:
    """Return the versions, oldest first, including those that were undone."""
    model = service.model
    response.headers[VERSION_HEADER] = model.version
    return model.history()


@router.post("/undo", status_code=204)
def undo_edits(editor: EditorParameter, steps: _Steps = 1) -> None:
    """Revert the last `steps` edits."""
    editor.restore_version(repository.revert_version, steps)


@router.post("/redo", status_code=204)
def redo_edits(editor: EditorParameter, steps: _Steps = 1) -> None:
    """Reapply `steps` edits that were undone."""
    editor.restore_version(repository.reapply_version, steps)
