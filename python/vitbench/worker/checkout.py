"""Makes a job import the user's code from one copy of their repository, however that code is installed."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from vitbench.records.checkout import Checkout


class SourceLoader(SourceFileLoader):
    """Ignores cached bytecode, which misses an edit made within a second that keeps the file's length."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def import_from(checkout: Checkout) -> None:
    """Redirects imports of the user's working tree to the checkout's copy of it."""
    finder = _CheckoutFinder(checkout)
    sys.path[:] = map(finder.moved, sys.path)
    sys.meta_path.insert(0, finder)


def _is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


class _CheckoutFinder:
    """Finds a module with the other finders, editable installs included, then loads the checkout's copy of it."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout, self._in_progress = checkout, set[str]()

    def moved(self, path: str) -> str:
        """Maps a path in the working tree to the same path in the checkout's copy. Other paths are unchanged."""
        if self._is_in(path, self._checkout.own) or not self._is_in(path, self._checkout.working_tree):
            return path
        return os.path.join(self._checkout.own, os.path.relpath(os.path.realpath(path), self._checkout.working_tree))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._in_progress or name.partition(".")[0] == "vitbench":
            return None
        self._in_progress.add(name)
        try:
            others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        finally:
            self._in_progress.discard(name)
        if name in self._checkout.packages and (spec is None or _is_installed(spec.origin or "")):
            spec = PathFinder.find_spec(name, [os.path.join(self._checkout.own, self._checkout.packages[name])]) or spec
        return spec and self._redirect_spec(spec)

    def _redirect_spec(self, spec: ModuleSpec) -> ModuleSpec:
        """Returns a spec that loads the module from the checkout's copy, if it is part of the user's code."""
        origin, folders = spec.origin if spec.has_location else None, spec.submodule_search_locations
        moved = None if folders is None else [self.moved(folder) for folder in folders]
        if origin is None:  # A namespace package, or a module that is built in.
            spec.submodule_search_locations = folders if moved == list(folders or ()) else moved
            return spec
        if not self._is_in(file := self.moved(origin), self._checkout.own):
            return spec
        if not os.path.isfile(file):
            raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)
        loader = SourceLoader(spec.name, file) if file.endswith(".py") else None
        new_spec = importlib.util.spec_from_file_location(
            spec.name, file, loader=loader, submodule_search_locations=moved
        )
        return new_spec or spec

    def _is_in(self, path: str, folder: str) -> bool:
        """Tells whether the path is user code in the folder. A Python environment inside the folder does not count."""
        if _is_installed(path) or (path.startswith(sys.base_prefix) and not folder.startswith(sys.base_prefix)):
            return False
        places = (os.path.abspath(path), os.path.realpath(path))
        return any(Path(place).is_relative_to(folder) for place in places)
