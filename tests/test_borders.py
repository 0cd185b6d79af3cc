"""Imports point down, through each package's front door, and never in a circle."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import pytest

import mcjax

PACKAGE = Path(mcjax.__file__).parent
LAYERS = [
    *("cli", "experiments", "plot", "studies", "engine", "storage", "backends", "compiler"),
    *("problems", "methods", "chains", "core", "io", "theory", "stats", "display", "_util"),
]
WITHOUT_JAX = {"io", "theory", "stats", "display"}
MOST_MODULES = 20
COMPILED_RECURSIONS = {"mcjax.theory._crossing", "mcjax.theory._moments"}
HELPERS_WITH_JAX = {
    *("bits", "host_arrays", "jax_helpers", "calls_to_python", "prng", "retracing", "threefry")
}
OF_NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}
OF_THE_STANDARD_LIBRARY = {"_exit", "_getframe"}


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


SOURCES = {module_name(path): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def imports(tree):
    """The modules that a file imports, and the private names that it takes from them."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in SOURCES or is_private(alias.name) else node.module


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def layer(module):
    top, second, *_ = [*module.split("."), None]
    return second if top == "mcjax" and second in LAYERS else None


def trespasses(module, tree):
    own = layer(module)
    is_numpy_only = own in WITHOUT_JAX and module not in COMPILED_RECURSIONS
    for imported in imports(tree):
        top, *path = imported.split(".")
        other = layer(imported)
        if top != "mcjax":
            is_jax = top in ("jax", "optax", "equinox")
            if (is_jax and is_numpy_only) or (is_jax and any(map(is_private, path))):
                yield imported
        elif other is None:
            is_facade = path != ["_version"]
            if is_facade and own not in (None, "cli", "experiments"):
                yield imported
        elif other != own:
            points_up = own is not None and LAYERS.index(other) < LAYERS.index(own)
            needs_jax = is_numpy_only and other == "_util" and path[-1] in HELPERS_WITH_JAX
            if points_up or needs_jax or any(map(is_private, path[1:])):
                yield imported


def foreign_attributes(tree):
    """The private attributes that a file reads, unless they are its own."""
    own = set(OF_NAMED_TUPLES | OF_THE_STANDARD_LIBRARY)
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                own.add(getattr(member, "name", None))
                own.add(getattr(getattr(member, "target", None), "id", None))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            own.add(node.attr if ast.unparse(node.value) == "self" else None)
    for node in ast.walk(tree):
        is_foreign = (
            isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own
        )
        if is_foreign and ast.unparse(node.value) not in ("self", "cls", "super()"):
            yield ast.unparse(node)


def order(sources):
    graph = {name: set(imports(tree)) & set(sources) - {name} for name, tree in sources.items()}
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_every_package_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_no_folder_has_too_many_modules():
    counts = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert [folder for folder, count in counts.items() if count > MOST_MODULES] == []


def test_imports_point_down_and_reach_no_private_module():
    assert [
        (name, found) for name, tree in SOURCES.items() for found in trespasses(name, tree)
    ] == []


def test_no_foreign_private_attribute_is_read():
    assert [
        (name, found) for name, tree in SOURCES.items() for found in foreign_attributes(tree)
    ] == []


def test_there_is_no_circle():
    assert set(order(SOURCES)) == set(SOURCES)


def test_the_compiler_knows_nothing_of_chains_methods_or_results():
    trees = [tree for name, tree in SOURCES.items() if layer(name) == "compiler"]
    assert {layer(imported) for tree in trees for imported in imports(tree)} == {
        "compiler",
        "_util",
        None,
    }


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("mcjax.engine._a", "from mcjax.studies import Job"),
        ("mcjax.engine._a", "from mcjax.chains._finite import Law"),
        ("mcjax.engine._a", "from mcjax.chains import _finite"),
        ("mcjax.engine._a", "import mcjax"),
        ("mcjax.engine._a", "from jax._src import core"),
        ("mcjax.stats._a", "import jax.numpy"),
        ("mcjax.stats._a", "from mcjax._util.jax_helpers import inner"),
        ("mcjax._util.a", "from mcjax.core import Chain"),
    ],
)
def test_a_trespass_is_caught(module, line):
    assert list(trespasses(module, ast.parse(line)))


def test_a_foreign_attribute_and_a_circle_are_caught():
    assert list(foreign_attributes(ast.parse("problem._facts.mu"))) == ["problem._facts"]
    with pytest.raises(graphlib.CycleError):
        order({"a": ast.parse("import b"), "b": ast.parse("def f():\n    import a")})
