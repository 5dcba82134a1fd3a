"""The commands serve and export."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from support.server import create_uploads


@contextmanager
def start_server_process():
    """Run `composite serve`. Yield the process, an HTTP client and the printed token."""
    command = [sys.executable, "-m", "composite", "serve", "--port", "0"]
    environment = {k: v for k, v in os.environ.items() if k != "COMPOSITE_TOKEN"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            link = process.stdout.readline()
            url, token = re.fullmatch(r"(http://127.0.0.1:\d+)/#token=(\S{32})\n", link).groups()
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield process, client, token
        finally:
            process.terminate()


def test_serve_prints_valid_link_and_no_leak_warning_after_sigterm(photo_model, run_cli):
    with start_server_process() as (process, client, token):
        headers = {"Authorization": f"Bearer {token}"}
        assert len(client.get("/photos?name=fig", headers=headers).json()) == 6
        assert client.get("/classes", headers={"Host": "a.example"}).status_code == 400
        result = run_cli("serve", "--port", client.base_url.port, status=1)
        assert "Try another --port" in result.stderr
        form = {"data": {"name": "kiwi"}, "files": create_uploads("kiwi", 5), "headers": headers}
        client.post("/classes", **form).raise_for_status()
        process.terminate()
        _, log = process.communicate(timeout=60)
    assert log.endswith("keep it private:\n")


def test_serve_prints_no_leak_warning_after_sigint(photo_model):
    with start_server_process() as (process, client, _):
        client.post("/predict", files=create_uploads("fig")).raise_for_status()
        process.send_signal(signal.SIGINT)
        output = "".join(process.communicate(timeout=60))
    assert process.returncode >= 0, "the signal bypassed interpreter shutdown"
    assert "nanobind" not in output
    assert "leaked" not in output


def test_serve_rejects_short_token_and_missing_extra(photo_model, run_cli, monkeypatch):
    monkeypatch.setenv("COMPOSITE_TOKEN", "secret")
    assert "16 or more" in run_cli("serve", "--port", 0, status=1).stderr
    monkeypatch.setitem(sys.modules, "python_multipart", None)
    assert 'pip install ".[serve]"' in run_cli("serve", "--port", 0, status=1).stderr


@pytest.mark.parametrize("path", ["model.pt", "model", "missing/model.onnx"])
def test_export_rejects_invalid_path(model_directory, run_cli, path):
    assert "Give a .onnx or .faiss file" in run_cli("export", path, status=1).stderr
