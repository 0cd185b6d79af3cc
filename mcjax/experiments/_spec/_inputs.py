"""The data files and Python modules that an experiment uses."""

import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


class Inputs(MetaPathFinder, Loader):
    """Finds an experiment's files, and remembers which it used so that a batch can copy them.

    It is also the importer of the modules beside the experiment file. It runs them from their
    source, so that neither Python's caches nor another experiment's namesake can stand in.

    Args:
        folder: Where the experiment file lies.
        copies: A batch's stored copies, by name. If given, they stand in for the files.

    Attributes:
        used: The files that were found, by the names that the experiment gives them.
        notes: What the readers said of the files, each note once.
    """

    def __init__(self, folder: Path, copies: Mapping[str, Path] | None = None) -> None:
        self.folder = folder
        self.used: dict[str, Path] = {}
        self.notes: list[str] = []
        self._copies = copies
        self._imported: dict[str, ModuleType] = {}
        self._aliased: dict[str, ModuleType] = {}

    def find(self, name: str) -> Path | None:
        """The file of this name, or None if there is none."""
        path = self.folder / name if self._copies is None else self._copies.get(name)
        if path is None or not path.is_file():
            return None
        self.used[name] = path
        return path

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def module(self, name: str) -> ModuleType:
        """The module of a `module:function`: beside the experiment file, or else installed."""
        file = name.replace(".", "/") + ".py"
        is_installed = self.find(file) is None
        is_name_free = name not in sys.modules and "." not in name
        if is_installed or is_name_free:
            return importlib.import_module(name)
        if name in self._imported:
            return self._imported[name]
        if name not in self._aliased:  # its name is another module's, or is a path
            module = ModuleType(f"_mcjax_{name}")
            sys.modules[module.__name__] = module
            self._execute(module, file)
            self._aliased[name] = module
        return self._aliased[name]

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Let the experiment's modules be imported inside this block, and forget them after."""
        hidden = self._imported_by_python()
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

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Python's import system asks this whether a module is one of the experiment's."""
        if "." in fullname or self.find(f"{fullname}.py") is None:
            return None
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        """Python's import system calls this to run a module that `find_spec` claimed."""
        self._execute(module, f"{module.__name__}.py")
        self._imported[module.__name__] = module

    def _imported_by_python(self) -> dict[str, ModuleType]:
        """The experiment's modules that the user has imported, perhaps before an edit."""
        return {
            name: module
            for name, module in list(sys.modules.items())
            # Asking a lazy module for an attribute would load it.
            if getattr(module, "__dict__", {}).get("__file__") == str(self.folder / f"{name}.py")
        }

    def _execute(self, module: ModuleType, file: str) -> None:
        source = self.used[file]
        module.__file__ = str(self.folder / file)
        exec(compile(source.read_bytes(), str(source), "exec"), vars(module))
