"""Every public name explains itself. `-k mcjax.chains` takes one package.

pytest runs the examples as doctests.
"""

import builtins
import doctest
import inspect
import re
import symtable
import textwrap

import public_names
import pytest

import mcjax

TAKEN_FOR_GRANTED = {"jax", "jnp", "np", *dir(builtins)}
OF_EVERY_STUDY = {
    "key",
    "backend",
    "threads",
    "progress",
    "precision",
}  # their page explains them once


def section(docstring, title):
    found = re.search(rf"(?m)^{title}:\n((?:(?: .*)?\n)*)", docstring + "\n")
    return textwrap.dedent(found[1]).strip() if found else ""


def explained(docstring, title):
    """The names in a section. One entry may have several, as in "a, b: The two ends."."""
    entries = re.findall(r"(?m)^(\S[^:\n]*):\s+\S", section(docstring, title))
    return {name.lstrip("*") for entry in entries for name in entry.split(", ")}


def undefined_names(docstring):
    """What the examples use and do not define. A doctest also sees its file's private names."""
    source = "".join(example.source for example in doctest.DocTestParser().get_examples(docstring))
    top = symtable.symtable(source, "example", "exec")

    def used(scope):
        own = {name.get_name() for name in scope.get_symbols() if name.is_global()}
        return own.union(*map(used, scope.get_children()))

    return used(top) - {name.get_name() for name in top.get_symbols() if name.is_local()}


def faults(item, page=(), needs_example=True):
    """What a function, study or class leaves unexplained. `page` has the names beside it."""
    docstring = inspect.cleandoc(item.__doc__ or "")
    if not docstring:
        yield "it has no docstring"
        return
    is_class = isinstance(item, type)
    parameters = public_names.parameters(item)
    names = {parameter.name for parameter in parameters or ()}

    missing = names - explained(docstring, "Args")
    if is_class:
        missing -= explained(docstring, "Attributes")
    if isinstance(item, mcjax.studies.Study):
        missing -= OF_EVERY_STUDY
    yield from (f"{name} is not explained" for name in sorted(missing))
    yield from (f"{name} is no argument" for name in sorted(explained(docstring, "Args") - names))

    returns = not is_class and inspect.signature(item).return_annotation not in (None, "None")
    if returns and not section(docstring, "Returns"):
        yield "it has no Returns:"
    if needs_example and parameters is not None and ">>> " not in section(docstring, "Examples"):
        yield "it has no Examples:"
    titles = re.findall(r"(?m)^(\w+):$", docstring)
    yield from (f"{title}: stands twice" for title in set(titles) if titles.count(title) > 1)
    if re.search(r"(?m)^>>> ", docstring):
        yield "an example stands outside Examples:"
    for name in sorted(undefined_names(docstring) - TAKEN_FOR_GRANTED - set(page)):
        yield f"an example does not import {name}"


def faults_of_members(cls, page=()):
    for name in public_names.methods(cls):
        yield from (f"{name}: {fault}" for fault in faults(getattr(cls, name), page, False))
    for name in public_names.properties(cls):
        if not vars(cls)[name].__doc__:
            yield f"{name}: it has no docstring"


@pytest.mark.parametrize(
    ("module", "item"),
    [
        pytest.param(module, item, id=f"{module}.{name}")
        for module in public_names.MODULES
        for name, item in public_names.exported(module)
    ],
)
def test_a_public_name_is_documented(module, item):
    page = dict(public_names.exported(module))
    found = list(faults(item, page))
    if isinstance(item, type):
        found += faults_of_members(item, page)
    assert not found, "; ".join(found)


WHOLE = """Add.

Args:
    a, b: The terms.
    *more: Further
        terms: any number.

Returns:
    The sum.

Examples:
    >>> import math
    >>> [add(term, np.e) for term in [math.pi]]
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", []),
        (WHOLE, "", ["it has no docstring"]),
        ("a, b:", "a:", ["b is not explained"]),
        ("a, b:", "a, b, c:", ["c is no argument"]),
        ("    The sum.\n", "", ["it has no Returns:"]),
        ("Examples:", "Returns:\n    It.\n\nExamples:", ["Returns: stands twice"]),
        (">>>", "", ["it has no Examples:"]),
        ("Add.", "Add.\n\n>>> 1", ["an example stands outside Examples:"]),
        ("import math", "pass", ["an example does not import math"]),
        ("np.e", "Hidden", ["an example does not import Hidden"]),
    ],
)
def test_each_fault_is_caught(old, new, expected):
    def add(a, b, *more) -> float: ...

    add.__doc__ = WHOLE.replace(old, new)
    assert list(faults(add, page=["add"])) == expected


def test_a_member_without_a_docstring_is_caught():
    class Bare:
        size = property(lambda self: 1)

        def grow(self): ...

    assert [fault.split(":")[0] for fault in faults_of_members(Bare)] == ["grow", "size"]
