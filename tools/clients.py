"""An HTTP client for a server that runs in a subprocess."""

import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from timing import COMPOSITE_EXECUTABLE


@dataclass(frozen=True)
class Client:
    http: httpx.Client
    server_pid: int

    def send_request(self, method: str, path: str, **options: Any) -> Any:
        """Return the JSON body of the response, or None. An error status raises an exception."""
        response = self.http.request(method, path, **options).raise_for_status()
        return response.json() if response.content else None

    def predict(self, *paths: Path) -> Any:
        return self.send_request("POST", "/predict", files=_read_uploads(paths))

    def add_images(self, class_name: str, *paths: Path) -> Any:
        fields = {"name": class_name}
        return self.send_request("POST", "/classes", data=fields, files=_read_uploads(paths))


@contextmanager
def start_server(command: list[str]) -> Iterator[Client]:
    """Run `command`, whose first line of output must be URL#token=TOKEN, and yield a client."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url, token = process.stdout.readline().strip().split("#token=")
            headers = {"Authorization": f"Bearer {token}".strip()}
            with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
                yield Client(http, process.pid)
        finally:
            process.terminate()


def serve_model(model_directory: str) -> AbstractContextManager[Client]:
    return start_server([COMPOSITE_EXECUTABLE, "serve", "--port=0", "--model", model_directory])


def _read_uploads(paths: tuple[Path, ...]) -> list[tuple[str, tuple[str, bytes]]]:
    return [("file", (path.name, path.read_bytes())) for path in paths]
