"""The parameter, dependency and response types that several routes share."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse
from pydantic import StringConstraints

from composite.model.model import Model
from composite.server.service import Service

MAX_NAME_LENGTH = 200
VERSION_HEADER = "Model-Version"

type NewName = Annotated[str, StringConstraints(max_length=MAX_NAME_LENGTH)]
type ClassName = Annotated[str, StringConstraints(min_length=1)]
type PhotoId = Annotated[str, StringConstraints(pattern=r"^[0-7][0-9a-f]{15}$")]
"""The pattern is a guard too, because `Model` opens any other string as a path."""


class AsciiResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        """Escape non-ASCII characters, as the commands do."""
        return json.dumps(content).encode()


class JpegResponse(Response):
    media_type = "image/jpeg"


async def _get_service(request: Request) -> Service:
    return request.app.state.service


ServiceParameter = Annotated[Service, Depends(_get_service)]


@dataclass(frozen=True)
class Editor:
    """Applies one request's edit, and puts the resulting version in the response's header."""

    service: ServiceParameter
    response: Response
    expected_version: str | None = None

    def apply_edit[T](self, edit: Callable[..., T], *arguments: object, **options: object) -> T:
        """Call the `Model` method `edit` with the request's `expected_version`, and save."""

        def call_method(model: Model) -> T:
            return edit(model, *arguments, expected_version=self.expected_version, **options)

        result, version = self.service.reloader.apply_edit(call_method)
        self.response.headers[VERSION_HEADER] = version
        return result

    def restore_version(self, restore: Callable[..., object], steps: int) -> None:
        """`restore` is the function of `repository` for undo or redo."""
        self.response.headers[VERSION_HEADER] = self.service.reloader.restore_version(
            lambda directory: restore(directory, steps, self.expected_version)
        )


EditorParameter = Annotated[Editor, Depends(Editor)]
