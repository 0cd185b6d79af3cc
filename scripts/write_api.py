"""Write docs/api.md: every public name with its signature and the start of its docstring."""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = [
    "",
    ".chains",
    ".methods.schedules",
    ".methods.projections",
    ".problems",
    ".studies",
    ".stats",
]
MODULES += [".theory.markov", ".theory.pl", ".theory.stability", ".io", ".plot", ".experiments"]
NOT_CONSTRUCTED = {"Result", "FiniteChain", "Subsampler", "ReadyProblem", "Analysis", "Verdict"}


def signature(function: Any) -> str:
    found = inspect.signature(function)
    shown = [
        p.replace(annotation=p.empty)
        for n, p in found.parameters.items()
        if n[0] != "_" and n != "self"
    ]
    return str(inspect.Signature(shown))


def summary(documented: Any) -> str:
    first = inspect.cleandoc(documented.__doc__ or "").split("\n\n")[0]
    return re.sub(r"\*", r"\\*", " ".join(first.split()))


def members(cls: type) -> Iterator[str]:
    if cls.__name__ in NOT_CONSTRUCTED and dataclasses.is_dataclass(cls):
        yield from (field.name for field in dataclasses.fields(cls) if field.name[0] != "_")
    for name, member in vars(cls).items():
        if name[0] == "_":
            continue
        if isinstance(member, property | cached_property):
            yield name
        elif inspect.isroutine(getattr(cls, name)):
            yield name + signature(getattr(cls, name))


def page() -> str:
    lines = [
        "# API reference\n",
        "Every public name. `help()` gives the arguments, equations and examples.",
    ]
    for suffix in MODULES:
        module = importlib.import_module(f"mcjax{suffix}")
        lines.append(f"\n## mcjax{suffix.replace('.methods', '')}\n")
        for name in sorted(module.__all__):
            item = getattr(module, name)
            if not callable(item):
                continue
            is_error = isinstance(item, type) and issubclass(item, Exception)
            call = "" if is_error or name in NOT_CONSTRUCTED else signature(item)
            lines.append(f"- `{name}{call}`\n  {summary(item)}")
            if isinstance(item, type) and (own := list(members(item))):
                lines.append("  Has " + ", ".join(f"`{member}`" for member in own) + ".")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
