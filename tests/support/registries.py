"""Isolation of tests that register parts."""

import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from composite import extend


@contextmanager
def restore_registries():
    with ExitStack() as stack:
        stack.enter_context(patch.object(sys, "path", list(sys.path)))
        for name in filter(str.isupper, extend.__all__):
            stack.enter_context(patch.dict(getattr(extend, name)))
        yield
