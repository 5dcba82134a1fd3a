"""A real server on a free loopback port, in a thread of the test process."""

import socket
import time
from contextlib import contextmanager
from threading import Thread

import httpx

from composite.server.app import create_app
from composite.server.middleware import Limits
from composite.server.protocol import create_server
from support.images import encode_png, generate_images

TOKEN = "a-token-for-the-tests"
AUTH_HEADERS = {"Authorization": f"Bearer {TOKEN}"}


@contextmanager
def start_server(model, **limits):
    """Serve `model` with these fields of `Limits`, and yield an HTTP client."""
    app = create_app(model, TOKEN, ["127.0.0.1"], 0.05, Limits(**limits))
    server = create_server(app, Limits(**limits).header_timeout)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def create_uploads(name, count=1, start=100):
    images = enumerate(generate_images(name, count, start))
    return [("file", (f"{index}.png", encode_png(pixels))) for index, pixels in images]


def wait_until(predicate, timeout=60):
    """Poll `predicate` until its result is true, and return that result."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
