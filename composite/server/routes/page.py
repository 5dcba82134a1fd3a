"""The files of the web page, and the API reference."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse

from composite.reports.pages import render_page

router = APIRouter()

PAGE_DIRECTORY = Path(__file__).parents[1] / "page"
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript"}
FILE_NAMES = {path.name for path in PAGE_DIRECTORY.iterdir() if path.suffix in _MEDIA_TYPES}
_CONTENT_POLICY = "default-src 'self'; img-src data: blob:; base-uri 'none'; form-action 'none'"


@router.get("/docs")
def get_docs(request: Request) -> HTMLResponse:
    return HTMLResponse(render_page("api.html", schema=request.app.openapi()))


@router.get("/")
async def get_page() -> FileResponse:
    headers = {"Content-Security-Policy": _CONTENT_POLICY}
    return FileResponse(PAGE_DIRECTORY / "index.html", headers=headers)


@router.get("/{stem}.{extension}")
async def get_asset(stem: str, extension: str) -> FileResponse:
    if (name := f"{stem}.{extension}") not in FILE_NAMES:
        raise HTTPException(404)
    return FileResponse(PAGE_DIRECTORY / name, media_type=_MEDIA_TYPES[f".{extension}"])
