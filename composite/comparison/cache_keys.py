"""Cache keys that change with anything that could change a result."""

import hashlib
import inspect
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from uuid import uuid4

from torch import Tensor

from composite.data.sources import LabeledImages
from composite.memory.selection import SELECTORS
from composite.networks.backbones import BACKBONES
from composite.settings.schema import Settings
from composite.space.calibrators import CALIBRATORS
from composite.space.decision_rules import CLASSIFIERS
from composite.trainers.objectives import OBJECTIVES
from composite.trainers.terms import TERMS

_PRESENTATION_PACKAGES = ("cli", "reports")


def hash_images(*sets: LabeledImages) -> str:
    return hash_tensors(t for s in sets for t in (s.pixels.permute(0, 2, 3, 1), s.labels))


def hash_tensors(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.contiguous().numpy(force=True).data)
    return digest.hexdigest()


class CacheKeys:
    """Code without a source file, such as a notebook's, gets another key in each instance."""

    def __init__(self) -> None:
        self._nonce = uuid4().hex

    def compute_key(self, settings: Settings, *input_hashes: str) -> str:
        """Hash `settings`, `input_hashes`, this package, and the user's code in the registries."""
        base = settings.base
        terms = base.loss.terms | base.tuning.loss.terms | settings.increment.loss.terms
        parts: list[object] = [
            BACKBONES.get(settings.network.backbone),
            SELECTORS[settings.memory.selection],
        ]
        parts += [OBJECTIVES[base.objective], CLASSIFIERS[settings.classifier]]
        parts += [CALIBRATORS[settings.space.calibrator]]
        code = [self._read_code(part) for part in (*parts, *map(TERMS.get, terms)) if part]
        text = repr((settings.model_dump_json(), input_hashes, _hash_package(), code))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _read_code(self, part: object) -> str:
        module = inspect.getmodule(getattr(part, "func", part))
        if module and module.__name__.startswith("composite."):
            return repr(getattr(part, "args", "")) + repr(getattr(part, "keywords", ""))
        path = Path(getattr(module, "__file__", None) or "")
        return repr(path.read_bytes()) if path.is_file() else self._nonce


@cache
def _hash_package() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    paths = [path for path in paths if path.parent.name not in _PRESENTATION_PACKAGES]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
