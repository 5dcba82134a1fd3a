"""Authentication and limits, applied before a request's body is read."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from secrets import compare_digest

from fastapi.security.utils import get_authorization_scheme_param
from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PUBLIC_PATHS = ("/", "/classes", "/health", "/docs", "/openapi.json")
_PREDICTION_PATHS = ("/predict", "/preview")
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Opener-Policy": "same-origin",
}


@dataclass(frozen=True)
class Limits:
    """Files and megabytes per request, concurrent requests of each kind, and timeouts in s."""

    max_files: int = 64
    max_megabytes: int = 100
    max_predictions: int = 64
    max_edits: int = 4
    header_timeout: float = 10
    upload_timeout: float = 120


class RequestPolicyMiddleware:
    """A route requires `token` unless it is listed as public, or is one of the page's `files`."""

    def __init__(self, app: ASGIApp, token: str, limits: Limits, files: Iterable[str]) -> None:
        self.app, self.token, self.limits = app, token, limits
        self.public_routes = {
            *(("GET", path) for path in _PUBLIC_PATHS),
            *(("GET", f"/{name}") for name in files),
            *(("POST", path) for path in _PREDICTION_PATHS),
        }
        self.available_slots = {"predictions": limits.max_predictions, "edits": limits.max_edits}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        queue = "predictions" if path in _PREDICTION_PATHS else "edits"
        slot_count = int(method != "GET")
        try:
            self._check_headers(method, path, Headers(scope=scope))
            if self.available_slots[queue] < slot_count:
                raise HTTPException(503, f"The queue of {queue} is full.", {"Retry-After": "1"})
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await response(scope, receive, send_with_headers)
            return
        self.available_slots[queue] -= slot_count
        try:
            receive = _require_closing_boundary(self._limit_upload(receive), Headers(scope=scope))
            await self.app(scope, receive, send_with_headers)
        finally:
            self.available_slots[queue] += slot_count

    def _check_headers(self, method: str, path: str, headers: Headers) -> None:
        if method != "GET" and headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise HTTPException(403, "Requests from other sites are rejected.")
        scheme, token = get_authorization_scheme_param(headers.get("authorization"))
        is_valid = compare_digest(token.encode("latin-1"), self.token.encode())
        is_authorized = is_valid and scheme.lower() == "bearer"
        if not is_authorized and (method, path) not in self.public_routes:
            detail = (
                "This requires the token that `composite serve` printed. Open its link, or send "
                "the header Authorization: Bearer TOKEN."
            )
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        self._check_size(int(headers.get("content-length", 0)))

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self.limits.max_megabytes * 10**6:
            raise HTTPException(413, f"A request can have {self.limits.max_megabytes} MB at most.")

    def _limit_upload(self, receive: Receive) -> Receive:
        """A chunked upload has no Content-Length, and a stalled one would hold its slot."""
        byte_count, deadline = 0, asyncio.get_running_loop().time() + self.limits.upload_timeout

        async def receive_limited() -> Message:
            nonlocal byte_count
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError as error:
                detail = f"An upload can take {self.limits.upload_timeout:g} s at most."
                raise HTTPException(408, detail, {"Connection": "close"}) from error
            byte_count += len(message.get("body", b""))
            self._check_size(byte_count)
            return message

        return receive_limited


def _require_closing_boundary(receive: Receive, headers: Headers) -> Receive:
    """Starlette accepts a multipart body that ends early, and drops its incomplete part."""
    if not (boundary := parse_options_header(headers.get("content-type"))[1].get(b"boundary")):
        return receive
    delimiter, tail, is_closed = b"\r\n--" + boundary + b"--", b"\r\n", False

    async def receive_checked() -> Message:
        nonlocal tail, is_closed
        message = await receive()
        data = tail + message.get("body", b"")
        tail, is_closed = data[-len(delimiter) :], is_closed or delimiter in data
        if not (is_closed or message.get("more_body")):
            raise HTTPException(400, "The request is truncated: it has no closing boundary.")
        return message

    return receive_checked
