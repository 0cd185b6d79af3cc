"""`mcjax inspect`: what was read from a file, and the facts of its chain."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mcjax import io
from mcjax._util.errors import InputError
from mcjax.cli import _files
from mcjax.cli._flags import FileKind, Reading
from mcjax.cli._output import note, print_json
from mcjax.theory import normalize_rows
from mcjax.theory.markov import Analysis, MatrixAnalysis, analyze

_CHAIN_FACTS = ("stationary", "period", "mixing_time", "spectral_gap")
_MOST_LISTED = 24


@dataclass
class _Description:
    facts: dict[str, object]
    notes: list[str]

    def add_chain(self, analysis: Analysis, labels: Sequence[str]) -> None:
        """A fact that the chain lacks, or that would take too long, is None and gets a note."""
        for name in _CHAIN_FACTS:
            try:
                self.facts[name] = getattr(analysis, name)
            except InputError as error:
                self.facts[name] = None
                self.notes.append(f"No {name}: {error}")
        is_irreducible = len(analysis.classes) == 1
        self.facts["irreducible"] = is_irreducible
        if not is_irreducible:
            self.facts["closed_classes"] = [
                [labels[state] for state in states] for states in analysis.closed_classes
            ]


def inspect(path: str, kind: FileKind, reading: Reading, *, json: bool) -> None:
    """Read a file and print its facts."""
    match kind:
        case "table":
            description = _of_table(_files.read_table(Path(path), reading))
        case "graph":
            description = _of_graph(_files.read_graph(path, reading, allow_disconnected=True))
        case "matrix":
            description = _of_matrix(_files.read_matrix(Path(path), reading))
    for text in description.notes:
        note(text)
    if json:
        print_json(description.facts | {"notes": description.notes})
    else:
        for name, value in description.facts.items():
            print(f"{name}: {_brief(value)}")


def _of_table(table: io.Table) -> _Description:
    rows, features = table.features.shape
    facts: dict[str, object] = {
        "rows": rows,
        "features": features,
        "feature_names": table.feature_names,
        "feature_means": table.features.mean(axis=0),
        "target": table.target_name,
        "target_mean": None if table.targets is None else table.targets.mean(),
    }
    return _Description(facts, list(table.notes))


def _of_graph(graph: io.Graph) -> _Description:
    facts: dict[str, object] = {
        "nodes": graph.nodes,
        "edges": graph.edges,
        "components": graph.components,
        "labels": graph.labels,
    }
    description = _Description(facts | dict.fromkeys(_CHAIN_FACTS), list(graph.notes))
    if graph.components > 1:
        description.notes.append(
            "It is not connected, so no walk covers it; see --largest-component."
        )
    elif graph.edges > 0:
        simple_walk = analyze(normalize_rows(graph.adjacency))
        description.add_chain(simple_walk, graph.labels)
    return description


def _of_matrix(matrix: io.Matrix) -> _Description:
    facts: dict[str, object] = {"states": len(matrix.labels), "labels": matrix.labels}
    description = _Description(facts, list(matrix.notes))
    description.add_chain(MatrixAnalysis(matrix.matrix, matrix.labels), matrix.labels)
    return description


def _brief(value: object) -> str:
    """A fact on one line."""
    if isinstance(value, list | tuple | np.ndarray):
        shown = [_brief(item) for item in value[:_MOST_LISTED]]
        if len(value) > _MOST_LISTED:
            shown.append(f"... ({len(value):,} in all)")
        return f"[{', '.join(shown)}]"
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return "none" if value is None else str(value)
