"""The HTTP server, with a deadline for request headers. uvicorn has none."""

import asyncio
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol


def create_server(app: ASGIApp, header_timeout: float) -> uvicorn.Server:
    """Close a connection whose next request's headers take over `header_timeout` seconds."""

    class HeaderTimeoutProtocol(H11Protocol):
        _timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._restart_timer()

        def on_response_complete(self) -> None:
            self._restart_timer()  # first, because the parent can start a pipelined request
            super().on_response_complete()

        def eof_received(self) -> None:
            """Answer a client that stops sending within a body. uvicorn would only close."""
            if self.cycle and self.cycle.more_body and not self.cycle.response_started:
                self.cycle.disconnected = True
                self.send_400_response("The request is truncated: its body is incomplete.")

        def connection_lost(self, exc: Exception | None) -> None:
            if self._timer:
                self._timer.cancel()
            super().connection_lost(exc)

        def _restart_timer(self) -> None:
            if self._timer:
                self._timer.cancel()
            self._timer = self.loop.call_later(header_timeout, self._close_if_idle, self.cycle)

        def _close_if_idle(self, last_cycle: object) -> None:
            if self.cycle is last_cycle:  # complete headers would have started a new cycle
                self.transport.close()

    config = uvicorn.Config(app, http=HeaderTimeoutProtocol, ws="none", log_level="warning")
    return uvicorn.Server(config)
