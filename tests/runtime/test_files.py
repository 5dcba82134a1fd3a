"""Atomic writes while another process has the target open."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from composite.runtime import files


@pytest.fixture
def lock_target(monkeypatch):
    """A function that makes `failure_count` renames fail on `platform`. It returns the delays."""

    def simulate_lock(platform, failure_count):
        delays, replace, attempts = [], Path.replace, iter(range(failure_count, -1, -1))

        def replace_unless_locked(source, target):
            if next(attempts):
                raise PermissionError(13, "Access is denied")
            return replace(source, target)

        Path("model.json").write_bytes(b"old")
        monkeypatch.setattr(Path, "replace", replace_unless_locked)
        monkeypatch.setattr(files, "sys", SimpleNamespace(platform=platform))
        monkeypatch.setattr(files, "time", SimpleNamespace(sleep=delays.append))
        return delays

    return simulate_lock


def test_write_retries_rename_on_windows(lock_target):
    delays = lock_target("win32", 3)
    files.write_file_atomically(Path("model.json"), b"new")
    assert Path("model.json").read_bytes() == b"new"
    assert delays == [0.01, 0.02, 0.04]


@pytest.mark.parametrize(("platform", "total_delay"), [("win32", 2.55), ("linux", 0)])
def test_write_raises_persistent_permission_error(lock_target, platform, total_delay):
    delays = lock_target(platform, 100)
    with pytest.raises(PermissionError):
        files.write_file_atomically(Path("model.json"), b"new")
    assert Path("model.json").read_bytes() == b"old"
    assert sum(delays) == pytest.approx(total_delay)
