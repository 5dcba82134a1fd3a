"""Assembly of the application: middleware, routes and error responses."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Request
from fastapi.encoders import jsonable_encoder
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.middleware.trustedhost import TrustedHostMiddleware

from composite.errors import CompositeError, ConflictError, ModelError, OutOfMemoryError
from composite.model.model import Model
from composite.server.middleware import Limits, RequestPolicyMiddleware
from composite.server.routes import classes, history, maintenance, page, photos, queries
from composite.server.routes.page import PAGE_DIRECTORY as PAGE_DIRECTORY
from composite.server.routes.types import AsciiResponse
from composite.server.service import Service
from composite.version import __version__


def create_app(
    model: Model, token: str, hosts: list[str], unknown_rate: float, limits: Limits
) -> FastAPI:
    """Serve `model`. `hosts` are the accepted Host headers, which prevents DNS rebinding."""
    if model.state.embedder.vector_width:
        raise ModelError("The server takes images, and this model takes feature vectors.")
    service = Service(model, unknown_rate, limits)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.reloader.watch_directory():
            try:
                yield
            finally:
                service.retrainer.cancel_job(wait=True)

    app = FastAPI(
        title="composite", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None
    )
    app.state.service = service
    app.add_middleware(RequestPolicyMiddleware, token=token, limits=limits, files=page.FILE_NAMES)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.include_router(queries.router)
    for module in classes, photos, history, maintenance:
        # The dependency is for the schema. The middleware checks the token.
        app.include_router(module.router, dependencies=[Depends(HTTPBearer())])
    app.include_router(page.router, include_in_schema=False)

    @app.exception_handler(CompositeError)
    @app.exception_handler(MemoryError)
    @app.exception_handler(OSError)
    @app.exception_handler(RuntimeError)
    def handle_error(_: Request, error: Exception) -> JSONResponse:
        if OutOfMemoryError.is_cause_of(error):
            return AsciiResponse({"detail": str(OutOfMemoryError())}, 503)
        if not isinstance(error, CompositeError):
            raise error
        content = {"detail": service.reloader.strip_paths(str(error))}
        if isinstance(error, ConflictError):
            content["version"] = service.model.version
        return AsciiResponse(content, 409 if isinstance(error, ModelError) else 400)

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_request(_: Request, error: RequestValidationError) -> JSONResponse:
        """Omit the input, which can be large, or have no JSON encoding."""
        errors = [{key: item[key] for key in ("type", "loc", "msg")} for item in error.errors()]
        return AsciiResponse({"detail": jsonable_encoder(errors)}, 422)

    return app
