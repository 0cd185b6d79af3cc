"""The data files and Python modules that an experiment uses."""

import importlib
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any


class Inputs:
    """Finds them, and lists in `used` those that were. Stored `copies` stand in for the files.

    It is also the importer of the modules beside the experiment file. It runs them from their
    source, so that neither Python's caches nor another experiment's namesake can stand in.
    """

    def __init__(self, folder: Path, copies: Mapping[str, Path] | None = None) -> None:
        self.folder, self.copies, self.used = folder, copies, dict[str, Path]()
        self.notes: dict[str, None] = {}
        self._named: dict[str, types.ModuleType] = {}
        self._imported: dict[str, types.ModuleType] = {}

    def find(self, name: str) -> Path | None:
        path = self.folder / name if self.copies is None else self.copies.get(name)
        if path is None or not path.is_file():
            return None
        self.used[name] = path
        return path

    def module(self, name: str) -> types.ModuleType:
        """The module of a `module:function`: beside the experiment file, or else installed."""
        file = name.replace(".", "/") + ".py"
        if self.find(file) is None or (name not in sys.modules and "." not in name):
            return importlib.import_module(name)
        if name in self._imported:
            return self._imported[name]
        if name not in self._named:  # its name is taken, or is a path
            module = sys.modules[f"_mcjax_{name}"] = types.ModuleType(f"_mcjax_{name}")
            self._execute(module, file)
            self._named[name] = module
        return self._named[name]

    @contextmanager
    def importing(self) -> Iterator[None]:
        """The experiment's modules can be imported inside this block, and are forgotten after."""
        beside = lambda name: str(self.folder / f"{name}.py")
        hidden = {
            name: module
            for name, module in list(sys.modules.items())
            if getattr(module, "__dict__", {}).get("__file__") == beside(name)
        }
        for name in hidden:
            del sys.modules[name]
        sys.modules |= self._imported
        sys.meta_path.insert(0, self)
        sys.path.append(str(self.folder))  # for packages, which are not copied
        try:
            yield
        finally:
            sys.path.remove(str(self.folder))
            sys.meta_path.remove(self)
            for name in self._imported:
                sys.modules.pop(name, None)
            sys.modules |= hidden

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if "." not in name and self.find(f"{name}.py") else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        self._execute(module, f"{module.__name__}.py")
        self._imported[module.__name__] = module

    def _execute(self, module: types.ModuleType, file: str) -> None:
        module.__file__, source = str(self.folder / file), self.used[file]
        exec(compile(source.read_bytes(), str(source), "exec"), vars(module))
