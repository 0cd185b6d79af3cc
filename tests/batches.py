"""A small experiment, shared by the tests of batches."""

import jax

from mcjax import experiments

EXPERIMENT = """
title = '<b>$x_{1$'
[study]
use = "tails"
runs = 400
steps = 1000
levels = [0.5, 0.99]
after = 10
bounds."=1+1" = { use = "harmonic", a = 40, k0 = 10 }
method = { use = "sgd", schedule = { use = "harmonic", a = 2, k0 = 10 } }
problem = { use = "own:sign", chain = { use = "finite", matrix = { use = "read_matrix", path = "p.csv" } } }
[sweep]
method.schedule.a = [2, 3]
[batch]
chunk_runs = 100
"""
OWN = "import mcjax\n\ndef sign(chain):\n    return mcjax.problems.quadratic(chain, [1, 1], [1, -1], x0=1)\n"

# Changes to the experiment. Files cost more than runs here, so fewer chunks make a quicker test.
ONE_POINT = {"[2, 3]": "[2]"}
TWO_CHUNKS = {"runs = 400": "runs = 200"}
SMALLEST = ONE_POINT | TWO_CHUNKS
SUMMARY = {"[batch]": "[batch]\nsummary = true"}


def write(folder, changes={}):  # noqa: B006
    text = EXPERIMENT
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    for name, content in {"e.toml": text, "own.py": OWN, "p.csv": "0.9,0.1\n0.1,0.9\n"}.items():
        (folder / name).write_text(content)
    return folder / "e.toml"


def numbers(out):
    reports = experiments.load(out).values()
    assert not any("Unfinished" in note for report in reports for note in report.notes)
    # Findings are compared as text, in which an unresolved value, NaN, equals itself.
    return [
        (repr(dict(r)), [a.tolist() for a in jax.tree.leaves(r.results["gap"])]) for r in reports
    ]


def snapshot(folder):
    """The stored files, without the empty ones that serve as locks."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.parent.name != "locks")
    return {path: path.read_bytes() for path in files}
