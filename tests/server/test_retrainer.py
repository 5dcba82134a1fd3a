"""Retraining in the background."""

import shutil
from threading import Event

import pytest

import composite
from composite.edits import retraining
from support.server import AUTH_HEADERS, create_uploads, start_server, wait_until


@pytest.fixture
def small_model(train_photos):
    return train_photos({"fig": 3, "jam": 3})


@pytest.fixture
def resume_event(monkeypatch):
    """Retraining pauses after its first stage, until this event is set."""
    event, train_on_images = Event(), retraining.train_on_images

    def wait_and_train(*arguments):
        assert event.wait(60)
        return train_on_images(*arguments)

    monkeypatch.setattr(retraining, "train_on_images", wait_and_train)
    return event


@pytest.fixture
def client(small_model, resume_event):
    with start_server(small_model) as client:
        client.headers.update(AUTH_HEADERS)
        yield client
        resume_event.set()


def wait_for_result(client):
    wait_until(lambda: client.get("/retrain").json()["state"] != "running")
    return client.get("/retrain").json()


def test_retraining_serves_predictions_and_rejects_edits(client, small_model, resume_event):
    expected = client.post("/predict", files=create_uploads("jam")).raise_for_status().json()
    assert client.get("/retrain").json()["state"] == "idle"
    assert client.post("/retrain?expected_version=unknown").status_code == 409
    assert client.post("/retrain").json()["state"] == "running"
    wait_until(lambda: client.get("/retrain").json()["fraction"] == 1)
    assert client.post("/predict", files=create_uploads("jam")).json() == expected
    for method, path in ("DELETE", "/classes?name=fig"), ("POST", "/undo"), ("POST", "/retrain"):
        response = client.request(method, path)
        assert (response.status_code, "is retraining" in response.text) == (409, True)
    resume_event.set()
    status, saved = wait_for_result(client), composite.load(small_model.directory)
    assert (status["state"], status["version"]) == ("succeeded", saved.version)
    assert client.get("/health").json()["version"] == saved.version
    assert saved.history()[-1].action == "retrain"
    assert client.delete("/classes?name=fig").status_code == 204


def test_cancelled_retraining_changes_nothing(client, small_model, resume_event):
    client.post("/retrain").raise_for_status()
    client.delete("/retrain").raise_for_status()
    resume_event.set()
    assert wait_for_result(client)["state"] == "cancelled"
    assert composite.load(small_model.directory).version == small_model.version
    assert client.delete("/classes?name=fig").status_code == 204


def test_retraining_never_overwrites_external_edit(client, small_model, resume_event):
    client.post("/retrain").raise_for_status()
    small_model.rename("fig", "plum")
    small_model.save()
    wait_until(lambda: "plum" in client.get("/classes").json())
    resume_event.set()
    status = wait_for_result(client)
    assert (status["state"], "Another process" in status["error"]) == ("failed", True)
    assert composite.load(small_model.directory).version == small_model.version


def test_retraining_error_omits_server_paths(client, small_model):
    shutil.rmtree(small_model.image_cache.directory)
    response = client.post("/retrain")
    assert (response.status_code, "not in the image cache" in response.text) == (400, True)
