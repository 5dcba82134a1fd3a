"""The header timeout, and connections that end within a request."""

import select
import socket
import time
from http.client import HTTPConnection

import pytest

import composite
from composite.model.model import Model
from support.server import AUTH_HEADERS, create_uploads, start_server, wait_until

HEADER_TIMEOUT = 0.3


@pytest.fixture(scope="module")
def port(photo_workspace):
    model = composite.load(photo_workspace / "model")
    with start_server(model, header_timeout=HEADER_TIMEOUT) as client:
        yield client.base_url.port


def is_closed(connection):
    try:
        return bool(select.select([connection], [], [], 0)[0]) and not connection.recv(1)
    except ConnectionError:
        return True


@pytest.mark.parametrize("data", [b"", b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n"])
def test_header_timeout_closes_silent_connection(port, data):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(data)
        wait_until(lambda: is_closed(connection))


@pytest.mark.parametrize("earlier_request_count", [0, 1])
def test_header_timeout_closes_trickling_connection(port, earlier_request_count):
    connection = HTTPConnection("127.0.0.1", port)
    connection.connect()
    for _ in range(earlier_request_count):
        connection.request("GET", "/health")
        connection.getresponse().read()
    with connection.sock as raw, pytest.raises(ConnectionError):
        raw.sendall(b"GET /health HTTP/1.1\r\nX-Slow: ")
        wait_until(lambda: raw.sendall(b"a"))


def test_header_timeout_allows_slow_upload_long_edit_and_reuse(photo_model, monkeypatch):
    save, timeout = Model.save, 0.5

    def save_slowly(model):
        time.sleep(1.2 * timeout)
        save(model)

    def send_slowly(body):
        yield body[:100]
        time.sleep(1.2 * timeout)
        yield body[100:]

    monkeypatch.setattr(Model, "save", save_slowly)
    with start_server(photo_model, header_timeout=timeout) as client:
        form = {"data": {"name": "fig"}, "files": create_uploads("fig"), "headers": AUTH_HEADERS}
        request = client.build_request("POST", "/classes", **form)
        connection = HTTPConnection("127.0.0.1", client.base_url.port)
        connection.request("POST", "/classes", send_slowly(request.read()), request.headers)
        raw = connection.sock
        assert b'"topped_up":{"fig":1}' in connection.getresponse().read()
        connection.request("GET", "/classes")
        assert (connection.getresponse().status, connection.sock) == (200, raw)
        connection.close()


@pytest.mark.parametrize("missing_byte_count", [1, 500])
def test_body_shorter_than_content_length_is_rejected(client, photo_model, missing_byte_count):
    form = {"data": {"name": "kiwi"}, "files": create_uploads("kiwi", 2)}
    request = client.build_request("POST", "/classes", **form)
    headers = {**request.headers, **AUTH_HEADERS}
    connection = HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
    connection.request("POST", "/classes", request.read()[:-missing_byte_count], headers)
    connection.sock.shutdown(socket.SHUT_WR)
    with connection.getresponse() as response:
        assert (response.status, b"truncated" in response.read()) == (400, True)
    assert client.post("/undo", headers=AUTH_HEADERS).status_code == 409
    assert client.get("/health").json()["version"] == photo_model.version
