"""Tables that install with scikit-learn."""

from collections.abc import Sequence
from typing import Any

from mcjax import _checks
from mcjax.io._table import Table


def bundled(name: str, features: Sequence[str] | None = None) -> Table:
    from sklearn import datasets

    loaders = {
        "diabetes": lambda: datasets.load_diabetes(scaled=False),
        "breast_cancer": datasets.load_breast_cancer,
    }
    data: Any = loaders[_checks.one_of("name", name, loaders)]()
    names = list(map(str, data.feature_names))
    chosen = [_checks.one_of("A feature", feature, names) for feature in features or names]
    note = f"Using {len(chosen)} features of scikit-learn's {name} table: {', '.join(chosen[:10])}."
    return Table(
        data.data[:, list(map(names.index, chosen))], data.target, (*chosen,), "target", (note,)
    )
