"""Print the public names that no list in tests/release has yet, to pin them at a release."""

import contextlib
import enum
import inspect
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import public_names

import mcjax.cli
from mcjax.cli._commands import COMMANDS
from mcjax.experiments._spec._catalogue import catalogue
from mcjax.experiments._spec._inputs import Inputs

RELEASED = Path(__file__).parent.parent / "tests" / "release"
PROMISED_BASES = {
    "builtins.ValueError",
    "builtins.UserWarning",
    "builtins.dict",
    "builtins.str",
    "builtins.tuple",
    "collections.abc.Mapping",
}


def signature(item: Any) -> str:
    """The parameters without their types, and "" for what users do not call."""
    parameters = public_names.parameters(item)
    if parameters is None:
        return ""
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return str(bare).replace("<factory>", "...").replace("=inf", "=1e999")


def members(path: str, cls: type) -> Iterator[str]:
    at_the_top = {item: f"mcjax.{name}" for name, item in public_names.exported("mcjax")}
    for base in cls.__mro__[1:]:
        base_path = f"{base.__module__}.{base.__name__}"
        if base in at_the_top or base_path in PROMISED_BASES:
            yield f"{path} is a {at_the_top.get(base, base_path)}"
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{member.name} == {member.value!r}" for member in cls)
    for name in [*public_names.fields(cls), *public_names.properties(cls)]:
        yield f"{path}.{name}"
    for name in public_names.methods(cls):
        yield f"{path}.{name}{signature(getattr(cls, name))}"


def python_names() -> Iterator[str]:
    for module in public_names.MODULES:
        yield module
        for name, item in public_names.exported(module):
            yield f"{module}.{name}{signature(item)}"
            if isinstance(item, type):
                yield from members(f"{module}.{name}", item)
            elif isinstance(item, mcjax.studies.Study):
                yield f"{module}.{name}.plan{signature(item.plan)}"


def flags(command: str) -> Iterator[str]:
    """Each argument and flag that `--help` shows, with its notes in brackets."""
    os.environ["COLUMNS"] = "1000"  # so that no row wraps
    with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
        mcjax.cli.main([command, "--help"])
    for row in shown.getvalue().splitlines():
        if found := re.match(r"│[\s*]*([A-Z]+ |(?:--[\w-]+ )+)", row):
            notes = re.findall(r"\[(?:choices|default|required).*?\]", row)
            yield from (" ".join([command, name, *notes]) for name in found[1].split())


def experiment_names() -> Iterator[str]:
    for name, function in sorted(catalogue(Inputs(Path())).items()):
        yield name + signature(getattr(function, "plan", function))


def main() -> None:
    lists = [path.read_text("utf-8") for path in RELEASED.glob("names*.txt")]
    pinned = {line for text in lists for line in text.splitlines()}
    sections = {
        "Python": python_names(),
        "Commands": [line for command in COMMANDS for line in flags(command.__name__)],
        "Experiment keys": [],  # a key needs a value that it accepts, so new ones are added by hand
        "Names in experiment files": experiment_names(),
    }
    print(f"# The public names that {mcjax.__version__} added. Add nothing, change nothing.")
    for title, lines in sections.items():
        print(f"\n## {title}\n", *(line for line in lines if line not in pinned), sep="\n")


if __name__ == "__main__":
    main()
