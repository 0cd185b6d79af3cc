"""The files of NumPy and SciPy, and Matrix Market."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import io as scipy_io
from scipy import sparse

from mcjax.io._numbers import read_numbers
from mcjax.io._source import Source

MOST_NODES = 10**7


def read_arrays(source: Source) -> dict[str, Any]:
    """The file's arrays by name; none if it is of another format."""
    if banner := re.match(r"(?i)\s*%+ ?matrixmarket( +matrix .*)", source.text):
        return {"array": _market(source, banner[1].lower(), source.text[banner.end() :])}
    if source.kind != "numpy":
        return {}
    with source.parsing("arrays of numbers (pickled objects are never loaded)") as stream:
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"array": loaded}
        if "format" not in loaded or "shape" not in loaded:
            return dict(loaded)
        source.limit("announces {:,} rows", loaded["shape"].max(), MOST_NODES)
        matrix: Any = sparse.load_npz(io.BytesIO(source.content))
        if hasattr(matrix, "check_format"):
            matrix.check_format()
        return {"array": matrix}


def only_matrix(source: Source, arrays: dict[str, Any]) -> tuple[Any, list[str]]:
    """The one real matrix, and its rows' numbers as the format counts them."""
    array: Any = next(iter(arrays.values()))
    if len(arrays) > 1:
        raise source.error(f"it holds the arrays {sorted(arrays)}. Save the one you mean alone.")
    if array.dtype.kind not in "biuf" or array.ndim != 2:
        found = f"{array.dtype}{list(array.shape)}"
        raise source.error(f"its numbers must be real, in a 2-d array of reals; got {found}.")
    if sparse.issparse(array):
        array = array.tocoo()
        array.eliminate_zeros()
    first = 0 if source.kind == "numpy" else 1
    return array, [str(first + row) for row in range(array.shape[0])]


def _market(source: Source, form: str, body: str) -> Any:
    # SciPy stops at a character that it does not expect: 0,5 is 0, and as an integer so is 0.5.
    body = re.sub(r"\n\s*%.*", "", body).strip()
    if re.search(r"[^\d\s.eE+-]|\s\+", body):
        written = re.compile(r"\S*[^\d\s]\S*")
        values = read_numbers(source, pd.DataFrame(written.findall(body)), "an entry").flat
        body = written.sub(lambda _: str(next(values)), body)
    content = f"%%MatrixMarket{form.replace('integer', 'real')}\n{body}\n".encode()
    with source.parsing("Matrix Market"):
        rows, columns, entries, *_ = scipy_io.mminfo(io.BytesIO(content))
        source.limit("announces {:,} rows", max(rows, columns), MOST_NODES)
        source.limit("announces {:,} entries, more than it holds", entries, 2 * len(content))
        return scipy_io.mmread(io.BytesIO(content), spmatrix=False)
