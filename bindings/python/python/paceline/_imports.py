"""Runs a function once a library has been imported. Importing it sooner would slow every program
that does not use it, and could come before gevent's patches."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_pending: dict[str, list[Callable[[Any], None]]] = {}


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> Any:
        if name not in _pending:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (it.find_spec(name, path) for it in later if hasattr(it, "find_spec"))
        spec: Any = next((it for it in specs if it), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for function in _pending.pop(module.__name__, []):
            function(module)


_finder = _Finder()


def when_imported(name: str, function: Callable[[Any], None]) -> None:
    if module := sys.modules.get(name):
        return function(module)
    _pending.setdefault(name, []).append(function)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
