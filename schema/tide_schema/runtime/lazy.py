"""Public names that are imported on first use, so that a command's `--help` loads no heavy library."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(modules: dict[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, from the module that defines each public name."""

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(name)
        return getattr(import_module(modules[name]), name)

    return load
