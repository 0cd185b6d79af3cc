import ast
import re
from pathlib import Path

import pytest
from support import run_python

import mcjax

PACKAGE = Path(mcjax.__file__).parent
LAYERS = "cli experiments plot studies engine problems methods chains io theory stats".split()  # noqa: SIM905


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    above = "|".join(LAYERS[: LAYERS.index(layer)]) or "-"
    forbidden = rf"mcjax\.({above})\b|mcjax$|jax\._"
    if layer in ("io", "theory", "stats"):
        forbidden += r"|jax|optax|equinox|mcjax\._(jax|bits|threefry)"
    files = (PACKAGE / layer).rglob("*.py")
    assert [(p.name, name) for p in files for name in imports(p) if re.match(forbidden, name)] == []


def test_importing_loads_no_heavy_library_and_changes_no_setting():
    output = run_python("""
        import sys, jax
        before = dict(jax.config.values)
        import mcjax
        mcjax.simulate, mcjax.studies, mcjax.problems
        heavy = "matplotlib pandas xarray h5py sklearn networkx cyclopts rich pydantic llvmlite"
        print([name for name in heavy.split() if name in sys.modules])
        print([name for name, value in before.items() if jax.config.values[name] != value])
    """)
    assert output.split() == ["[]", "[]"]
