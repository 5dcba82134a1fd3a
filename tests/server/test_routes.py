"""The routes that manage a model: classes, stored images, history and findings."""

import io
from pathlib import Path

import pytest
from PIL import Image

import composite
from support.images import generate_images
from support.server import AUTH_HEADERS, create_uploads


@pytest.fixture
def admin(client):
    """`client`, with the token."""
    client.headers.update(AUTH_HEADERS)
    return client


def list_ids(client, name):
    return client.get("/photos/ids", params={"name": name}).raise_for_status().json()


def test_edit_routes_save_versions_that_undo_and_redo_restore(admin, photo_model):
    ids = list_ids(admin, "apple")
    edits = [
        ("/photos/relabel", {"ids": ids[:3], "to": "kiwi"}),
        ("/photos/remove", {"ids": ids[3:5]}),
        ("/classes/merge", {"names": ["bean", "date"], "into": "fig"}),
        ("/classes/rename", {"name": "kiwi", "to": "a/b?c"}),
    ]
    version = photo_model.version
    for path, body in edits:
        response = admin.post(path, json=body, params={"expected_version": version})
        version = response.raise_for_status().headers["Model-Version"]
    edited = composite.load(photo_model.directory)
    assert [edited.counts.get(n) for n in ("apple", "a/b?c", "fig", "bean")] == [5, 3, 30, None]
    assert sorted(list_ids(admin, "a/b?c")) == sorted(ids[:3])
    summary = admin.get("/model").json()
    assert (summary["version"], dict(summary["counts"])) == (edited.version, edited.counts)
    actions = [entry["action"] for entry in admin.get("/history").json()]
    assert actions == ["train", "relabel", "remove", "merge", "rename"]

    assert admin.post("/undo?steps=5").status_code == 409
    version = admin.post("/undo?steps=4").headers["Model-Version"]
    assert dict(admin.get("/model").json()["counts"]) == photo_model.counts
    admin.post("/redo", params={"steps": 4, "expected_version": version}).raise_for_status()
    assert dict(admin.get("/model").json()["counts"]) == edited.counts


def test_stale_edit_gets_409_only_if_its_class_changed(admin, photo_model):
    ids, admin.params = list_ids(admin, "fig"), {"expected_version": photo_model.version}
    photo_model.rename("fig", "plum")
    photo_model.save()
    responses = [
        admin.post("/classes", data={"name": "fig"}, files=create_uploads("fig")),
        admin.delete("/classes", params={"name": "plum"}),
        admin.post("/classes/rename", json={"name": "jam", "to": "fig"}),
        admin.post("/classes/merge", json={"names": ["jam"], "into": "fig"}),
        admin.post("/photos/relabel", json={"ids": ids, "to": "jam"}),
        admin.post("/photos/remove", json={"ids": ids}),
        admin.post("/undo"),
        admin.post("/redo"),
    ]
    for response in responses:
        assert (response.status_code, response.json()["version"]) == (409, photo_model.version)
    assert composite.load(photo_model.directory).version == photo_model.version
    assert admin.post("/classes/rename", json={"name": "jam", "to": "gel"}).status_code == 204


def test_thumbnail_route_serves_only_stored_images(admin):
    photo_id = list_ids(admin, "fig")[0]
    response = admin.get("/photos/thumbnail", params={"id": photo_id})
    assert Image.open(io.BytesIO(response.content)).size == (256, 192)
    assert response.headers["Cache-Control"] == "no-store"
    assert admin.post("/photos/remove", json={"ids": [photo_id]}).json()["removed"] == {"fig": 1}
    assert admin.get("/photos/thumbnail", params={"id": photo_id}).status_code == 404


def test_invalid_edit_is_rejected_and_id_is_never_opened_as_path(admin, photo_model):
    assert Path("photos/fig/0.png").exists()
    requests = [
        ("/photos/remove", '{"ids": ["photos/fig/0.png"]}', 422),
        ("/photos/relabel", '{"ids": ["photos/fig"], "to": "jam"}', 422),
        ("/photos/remove", '{"ids": []}', 422),
        ("/photos/remove", '{"ids": ["0123456789abcdef"]}', 400),
        ("/classes/rename", '{"name": "fig", "to": "jam"}', 400),
        ("/classes/rename", f'{{"name": "fig", "to": "{"a" * 201}"}}', 422),
        ("/classes/rename", r'{"name": "\ud800", "to": "\ud800"}', 422),
        ("/classes/merge", '{"names": ["fig"], "into": "fig"}', 400),
        ("/classes/merge", '{"names": ["fig"', 422),
        ("/undo?steps=0", "", 422),
    ]
    for path, body, status_code in requests:
        response = admin.post(path, content=body, headers={"Content-Type": "application/json"})
        assert (response.status_code, "detail" in response.json()) == (status_code, True), body
    assert composite.load(photo_model.directory).version == photo_model.version


def test_findings_follow_served_version(admin, photo_model):
    old_ids = list_ids(admin, "apple")
    assert admin.get("/findings").json()["weak_classes"] == []
    photo_model.add({"apple": generate_images("jam", 1, 50), "kiwi": generate_images("kiwi", 1)})
    photo_model.save()
    admin.post("/classes/rename", json={"name": "date", "to": "plum"})  # waits for the reload
    response = admin.get("/findings")
    assert response.headers["Model-Version"] == admin.get("/health").json()["version"]
    assert response.json()["weak_classes"] == [
        {"label": "kiwi", "photos": 1, "reason": "one_image"}
    ]
    finding = response.json()["mislabelled"][0]
    assert (finding["label"], finding["looks_like"]) == ("apple", "jam")
    assert {finding["id"]} == set(list_ids(admin, "apple")) - set(old_ids)
