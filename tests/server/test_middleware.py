"""Authentication and request limits."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.datastructures import Headers

from composite.server.middleware import _require_closing_boundary
from support.server import AUTH_HEADERS, create_uploads, start_server, wait_until


def start_upload(client, path="/predict", content_length=1000):
    """Send the headers of a POST request without its body, and return the socket."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    connection.sendall(
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {content_length}\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n".encode()
    )
    return connection


def read_status_code(connection):
    with connection:
        return int(connection.recv(100).split()[1])


PUBLIC_ROUTES = {"POST /predict", "POST /preview", "GET /classes", "GET /health"}


def list_routes(client):
    paths = client.get("/openapi.json").json()["paths"]
    return {f"{method.upper()} {path}" for path in paths for method in paths[path]}


def test_every_other_route_requires_token(client):
    private_routes = list_routes(client) - PUBLIC_ROUTES
    assert private_routes > {"GET /photos/thumbnail", "GET /history", "POST /retrain"}
    for authorization in None, "Bearer", "Bearer wrong", b"Bearer \xe9":
        headers = {"Authorization": authorization} if authorization else {}
        for route in private_routes:
            response = client.request(*route.split(), params={"name": "apple"}, headers=headers)
            assert response.status_code == 401, route
    assert "apple" in client.get("/classes").json()
    assert client.get("/index.html", headers=AUTH_HEADERS).status_code == 404


def test_middleware_rejects_cross_site_request_and_unknown_host(client):
    for method, path in map(str.split, list_routes(client)):
        headers = AUTH_HEADERS | {"Host": "rebound.example"}
        assert "host" in client.request(method, path, headers=headers).text
        if method != "GET":
            headers = AUTH_HEADERS | {"Sec-Fetch-Site": "cross-site"}
            assert client.request(method, path, headers=headers).status_code == 403


def test_middleware_enforces_limits_before_reading_body(photo_model):
    with start_server(photo_model, max_files=2, max_megabytes=1, max_predictions=1) as client:
        assert read_status_code(start_upload(client, content_length=10**6 + 1)) == 413
        assert read_status_code(start_upload(client, "/classes")) == 401
        assert client.post("/predict", files=create_uploads("fig", 3)).status_code == 413
        part_header = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
        chunks = iter([part_header, bytes(10**6)])
        headers = {"Content-Type": "multipart/form-data; boundary=b"}
        assert client.post("/predict", content=chunks, headers=headers).status_code == 413
        with start_upload(client):
            wait_until(lambda: client.post("/predict").status_code == 503)
            assert client.post("/predict").headers["Retry-After"] == "1"
            assert client.post("/preview").status_code == 503
            assert client.get("/health").status_code == 200
        files = create_uploads("fig", 2)
        wait_until(lambda: client.post("/predict", files=files).status_code == 200)


def test_middleware_aborts_upload_after_timeout(photo_model):
    with start_server(photo_model, upload_timeout=0.2) as client:
        assert read_status_code(start_upload(client)) == 408


def test_head_request_matches_get_request(client):
    paths = ["/", "/page.js", "/classes", "/health", "/docs", "/openapi.json", "/photos?name=fig"]
    responses = [client.head(path, headers={"Sec-Fetch-Site": "cross-site"}) for path in paths]
    assert [response.status_code for response in responses] == [200] * 6 + [401]
    for path in paths:
        head, get = (client.request(m, path, headers=AUTH_HEADERS) for m in ("HEAD", "GET"))
        assert (head.status_code, head.content) == (200, b"")
        assert int(head.headers["Content-Length"]) == len(get.content)


@pytest.mark.parametrize("path", ["/predict", "/classes"])
def test_truncated_multipart_body_is_rejected(client, photo_model, path):
    form = {"data": {"name": "kiwi"}, "files": create_uploads("kiwi", 2)}
    request = client.build_request("POST", path, **form)
    body, headers = request.read(), AUTH_HEADERS | {"Content-Type": request.headers["Content-Type"]}
    last_part_start = body.rindex(b"Content-Disposition")
    closing_start = body.rindex(b"\r\n--")
    for size in 0, 10, last_part_start, last_part_start + 20, -500, closing_start, -4, -3:
        for content in body[:size], iter([body[:size]]):  # with Content-Length, and chunked
            response = client.post(path, content=content, headers=headers)
            assert (response.status_code, "truncated" in response.text) == (400, True)
    assert client.get("/health").json()["version"] == photo_model.version
    assert client.post(path, content=body[:-2], headers=headers).status_code == 200


def test_closing_boundary_is_found_across_chunks():
    async def read_body(chunks):
        async def receive():
            return {"body": chunks.pop(0), "more_body": bool(chunks)}

        headers = Headers({"Content-Type": 'multipart/form-data; boundary="a b"'})
        receive_checked = _require_closing_boundary(receive, headers)
        return b"".join([(await receive_checked())["body"] for _ in range(len(chunks))])

    body = b"--a b\r\n\r\ncontent\r\n--a b--\r\n"
    with ThreadPoolExecutor(1) as pool:  # Playwright can leave an event loop in this thread
        chunks = [bytes([byte]) for byte in body]
        assert pool.submit(asyncio.run, read_body(chunks)).result() == body
