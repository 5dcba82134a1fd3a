"""The HTTP routes."""

import base64
import io
import json
import mmap
from pathlib import Path

import torch
from PIL import Image

import composite
from composite.networks.timm_backbone import TimmBackbone
from support.server import AUTH_HEADERS, create_uploads


def add_images(client, name, files, **fields):
    return client.post("/classes", data={"name": name} | fields, files=files, headers=AUTH_HEADERS)


def test_predict_route_matches_command_output(client, run_cli):
    Path("corrupt.jpg").write_bytes(b"not an image")
    Path("truncated.png").write_bytes(Path("photos/fig/0.png").read_bytes()[:3000])
    paths = ["photos/apple/0.png", "corrupt.jpg", "photos/茄子/1.png", "truncated.png"]
    lines = run_cli("predict", *paths, "--json", "--top-k", 2, status=1).stdout.splitlines()
    files = [("file", (path, Path(path).read_bytes())) for path in paths]
    assert client.post("/predict?top_k=2", files=files).json() == list(map(json.loads, lines))


def test_predict_route_never_opens_upload_name_as_path(client):
    (prediction,) = client.post("/predict", files={"file": ("photos/apple/0.png", b"")}).json()
    assert "is corrupt" in prediction["error"]


def test_public_routes_return_classes_health_and_schema(client, photo_model):
    assert client.get("/classes").json() == photo_model.classes
    expected = {"status": "ok", "classes": 10, "version": photo_model.version, "problem": None}
    assert client.get("/health").json() == expected
    assert "openapi.json" in client.get("/docs").text
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) > {"/predict", "/classes", "/health", "/photos", "/undo"}
    assert client.post("/predict").status_code == 422


def test_edit_routes_persist_add_remove_and_undo(client, photo_model):
    name = "../a <b>kiwi</b> & 100%"
    assert add_images(client, name, create_uploads("kiwi", 5, 0)).json()["added"] == {name: 5}
    (prediction,) = client.post("/predict", files=create_uploads("kiwi")).raise_for_status().json()
    assert prediction["matches"][0]["label"] == name
    assert composite.load(photo_model.directory).counts[name] == 5
    urls = client.get("/photos", params={"name": name}, headers=AUTH_HEADERS).json()
    thumbnails = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]
    assert [thumbnail.size for thumbnail in thumbnails] == [(128, 96)] * 5
    assert client.delete("/classes", params={"name": name}, headers=AUTH_HEADERS).status_code == 204
    assert name not in composite.load(photo_model.directory).classes
    assert client.post("/undo", headers=AUTH_HEADERS).status_code == 204
    assert name in client.get("/classes").json()
    assert name not in photo_model.classes  # the server edits a copy of the caller's model


def test_add_route_relabels_stored_image_only_with_move(client, photo_model):
    files = create_uploads("apple", start=0)
    assert add_images(client, "bean", files).json()["duplicates"][0]["found_in"] == "apple"
    assert not composite.load(photo_model.directory).can_undo
    assert add_images(client, "bean", files, move=True).json()["topped_up"] == {"bean": 1}
    counts = composite.load(photo_model.directory).counts
    assert (counts["apple"], counts["bean"]) == (9, 11)


def test_edit_routes_reject_invalid_request_without_saving(client, photo_model):
    responses = {
        "No image can be read": add_images(client, "kiwi", [("file", ("a.jpg", b"text"))]),
        "non-empty": add_images(client, "  ", create_uploads("kiwi")),
        "no class 'kiwi'": client.delete("/classes?name=kiwi", headers=AUTH_HEADERS),
        "nothing to undo in the model directory": client.post("/undo", headers=AUTH_HEADERS),
    }
    for message, response in responses.items():
        assert response.status_code in (400, 409)
        assert message in response.json()["detail"]
    assert composite.load(photo_model.directory).run.checksum == photo_model.run.checksum


def test_add_route_reports_moved_images_and_emptied_class(client):
    files = create_uploads("apple", 10, start=0) + create_uploads("bean", 2, start=0)
    report = add_images(client, "kiwi", files, move=True).json()
    assert (report["added"], report["removed"]) == ({"kiwi": 12}, {"apple": 10, "bean": 2})
    assert report["removed_classes"] == ["apple"]
    assert "apple" not in client.get("/classes").json()


def test_routes_return_503_while_out_of_memory(client, photo_model, monkeypatch):
    def allocate_tensor(*_):
        torch.empty(2**60, dtype=torch.uint8)

    def allocate_bytes(*_):
        bytearray(2**60)

    def allocate_pages(*_):
        mmap.mmap(-1, 2**60)

    files = create_uploads("fig")
    for allocate in allocate_tensor, allocate_bytes, allocate_pages:
        with monkeypatch.context() as patch:
            patch.setattr(TimmBackbone, "forward", allocate)
            for response in client.post("/predict", files=files), add_images(client, "fig", files):
                assert response.status_code == 503
                assert response.json()["detail"].startswith("Out of memory.")
    assert client.get("/health").json()["version"] == photo_model.version
    assert add_images(client, "fig", files).json()["topped_up"] == {"fig": 1}
