"""Startup of `composite serve`."""

import socket
from pathlib import Path
from types import SimpleNamespace

import psutil

import composite
from composite.pipeline.empty import create_empty_model
from composite.server.main import list_network_hosts
from support.images import generate_image, generate_images


def test_network_hosts_exclude_loopback_and_link_local(monkeypatch):
    addresses = {
        socket.AF_INET: ["127.0.0.1", "192.0.2.7", "169.254.3.4"],
        socket.AF_INET6: ["::1", "fe80::1%eth0", "2001:db8::7"],
    }
    entries = [SimpleNamespace(family=f, address=a) for f in addresses for a in addresses[f]]
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"eth0": entries})
    assert list_network_hosts(socket.AF_INET) == ["192.0.2.7"]
    assert list_network_hosts(socket.AF_INET6) == ["[2001:db8::7]"]


def test_create_option_rejects_invalid_request_and_keeps_files(photo_model, run_cli):
    def run_serve(*options, status=1):
        return run_cli("serve", "--port", 0, *options, status=status).stderr

    assert "requires --model" in run_serve("--create", status=2)
    assert "requires --create" in run_serve("--backbone", "resnet18", status=2)
    assert "omit --create" in run_serve("--create", "--model", photo_model.directory)
    assert "not an empty directory" in run_serve("--create", "--model", "photos")
    assert "feature vectors" in run_serve("--create", "--model", "new", "--backbone", "identity")
    assert not Path("new").exists()
    assert composite.load(photo_model.directory).version == photo_model.version


def test_empty_model_learns_first_classes_and_undoes_to_empty(weights_path):
    create_empty_model(Path("new"), str(weights_path))
    model = composite.load("new")
    assert model.predict(generate_image("fig", 9))[0]["matches"] == []
    assert model.diagnose().weak_classes == []
    assert [entry.description for entry in model.history()] == ["Created an empty model"]
    model.add({name: generate_images(name, 3) for name in ("fig", "jam")})
    model.save()
    assert model.predict(generate_image("jam", 9))[0]["matches"][0]["label"] == "jam"
    assert composite.undo("new").classes == []
