"""Reloading of the served model when its directory changes."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

import composite
from composite.server import reloader
from support import SAVED_MODELS_DIRECTORY
from support.images import generate_images
from support.server import AUTH_HEADERS, create_uploads, start_server, wait_until


def predict_label(client, name):
    """Return the best match for an unseen image of the class `name`."""
    response = client.post("/predict", files=create_uploads(name))
    return response.raise_for_status().json()[0]["matches"][0]["label"]


def test_reloader_applies_external_edits_without_failed_requests(client, photo_model, run_cli):
    stop = Event()

    def collect_labels():
        labels = set()
        while not stop.is_set():
            labels.add(predict_label(client, "jam"))
        return labels

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(collect_labels) for _ in range(2)]
        try:
            run_cli("remove", "apple")  # changes the class index of jam
            wait_until(lambda: "apple" not in client.get("/classes").json())
            model = composite.load(photo_model.directory)
            model.add("kiwi", generate_images("kiwi", 5))
            model.save()
            wait_until(lambda: predict_label(client, "kiwi") == "kiwi")
        finally:
            stop.set()
    assert [future.result() for future in futures] == [{"jam"}] * 2


@pytest.mark.parametrize("pattern", ["graph.*", "model.json"])
def test_reloader_serves_old_model_until_corrupt_update_is_repaired(client, photo_model, pattern):
    served_directory = photo_model.directory
    photo_model.remove("apple")
    photo_model.save("update")
    (target,) = Path("update").glob(pattern)
    for path in sorted(Path("update").iterdir(), key=lambda path: path.name == "model.json"):
        content = path.read_bytes()
        (served_directory / path.name).write_bytes(content[:-9] if path == target else content)
    problem = wait_until(lambda: client.get("/health").json()["problem"])
    assert problem.startswith(f"{target.name} is corrupt")
    assert client.get("/health").json()["status"] == "stale"
    assert predict_label(client, "apple") == "apple"
    files = create_uploads("kiwi")
    response = client.post("/classes", data={"name": "kiwi"}, files=files, headers=AUTH_HEADERS)
    assert response.status_code == 409
    (served_directory / target.name).write_bytes(target.read_bytes())
    wait_until(lambda: client.get("/health").json()["status"] == "ok")
    assert "apple" not in client.get("/classes").json()


def corrupt_last_bytes(path):
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(b"modified")


def truncate_file(path):
    os.truncate(path, 0)


def test_health_reports_damage_and_repair_of_served_files():
    """An edit of a damaged model is rejected before it saves anything."""
    directory = Path(shutil.copytree(SAVED_MODELS_DIRECTORY / "format-2-archive", "model"))
    (directory / "link").symlink_to("absent")
    paths, form = set(directory.iterdir()), {"data": {"name": "fig"}, "headers": AUTH_HEADERS}
    faults = [
        ("block-1.*", corrupt_last_bytes),
        ("block-0.*", truncate_file),
        ("block-1.*", Path.unlink),
        ("base.*", corrupt_last_bytes),
        ("model.json", Path.unlink),
    ]
    with start_server(composite.load(directory)) as client:
        for pattern, apply_fault in faults:
            (path,) = directory.glob(pattern)
            content = path.read_bytes()
            apply_fault(path)
            assert path.name in wait_until(lambda: client.get("/health").json()["problem"])
            response = client.post("/classes", files=create_uploads("fig"), **form)
            assert (response.status_code, path.name in response.text) == (409, True)
            assert predict_label(client, "fig") == "fig"
            path.write_bytes(content)
            wait_until(lambda: client.get("/health").json()["status"] == "ok")
            assert set(directory.iterdir()) == paths
        assert client.post("/classes", files=create_uploads("fig"), **form).status_code == 200
    assert composite.load(directory).counts["fig"] == 16


def test_edit_retries_reload_that_ran_out_of_memory(client, photo_model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(reloader, "load", lambda _: bytearray(2**60))
        photo_model.remove("apple")
        photo_model.save()
        problem = wait_until(lambda: client.get("/health").json()["problem"])
        assert problem.startswith("Out of memory.")
    assert client.delete("/classes?name=fig", headers=AUTH_HEADERS).status_code == 204
    assert set(photo_model.classes) - set(client.get("/classes").json()) == {"fig"}
    assert "apple" not in client.get("/classes").json()
