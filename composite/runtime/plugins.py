"""Execution of the Python files that --plugin names."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from composite.errors import SettingsError


def load_plugin(path: Path) -> None:
    """Run the file `path` as a module, so that it can add entries to the registries."""
    name = f"composite_plugin_{len(sys.modules)}"  # the file's own name could shadow a library
    if not (path.is_file() and (spec := spec_from_file_location(name, path.resolve()))):
        raise SettingsError(f"--plugin needs an existing Python file, named *.py; got {path}.")
    assert spec.loader
    sys.modules[name] = module = module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # for imports of the files beside it
    spec.loader.exec_module(module)
