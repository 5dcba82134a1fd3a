"""Few-shot class-incremental image classification with ERDIL.

The public names are imported on first access, because importing torch takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from composite.errors import CompositeError as CompositeError
from composite.errors import ConflictError as ConflictError
from composite.version import __version__ as __version__

if TYPE_CHECKING:
    from composite.comparison.runner import benchmark as benchmark
    from composite.data.splitting import split as split
    from composite.estimator import CompositeClassifier as CompositeClassifier
    from composite.evaluation.directory import evaluate_folder as evaluate_folder
    from composite.evaluation.sessions import evaluate as evaluate
    from composite.exporters.files import export as export
    from composite.model.directory import history as history
    from composite.model.model import Model as Model
    from composite.model.model import load as load
    from composite.model.model import redo as redo
    from composite.model.model import undo as undo
    from composite.pipeline.entry import train as train

_MODULE_NAMES = {
    "CompositeClassifier": "estimator",
    "Model": "model.model",
    "benchmark": "comparison.runner",
    "evaluate": "evaluation.sessions",
    "evaluate_folder": "evaluation.directory",
    "export": "exporters.files",
    "history": "model.directory",
    "load": "model.model",
    "redo": "model.model",
    "split": "data.splitting",
    "train": "pipeline.entry",
    "undo": "model.model",
}
__all__ = ["CompositeError", "ConflictError", "__version__"]
__all__ += _MODULE_NAMES


def __getattr__(name: str) -> object:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module 'composite' has no attribute {name!r}")
    return getattr(import_module(f"composite.{_MODULE_NAMES[name]}"), name)
