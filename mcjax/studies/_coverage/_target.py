"""The number u'x* that the intervals should cover, and the variance of its estimate."""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks, labelled_arrays, prng
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, outline
from mcjax.core import Problem
from mcjax.problems import ReadyProblem

_ROUNDING = 1e-13  # of u'Σu, relative to the sizes of its terms


class Target(NamedTuple):
    """What is estimated.

    Attributes:
        direction: u, shaped like an iterate.
        truth: u'x*.
        size: The sum of the sizes of its terms, which sets its rounding error.
        variance: u'Σu. It is None if it is unknown or zero, and `why_no_variance` then says so.
    """

    direction: PyTree
    truth: float
    size: float
    variance: float | None
    why_no_variance: str = ""


def target_of(
    problem: Problem, direction: PyTree, x_star: PyTree, covariance: ArrayLike | None
) -> Target:
    """Check these three arguments of `coverage`. A ready problem supplies the last two."""
    shapes = jax.eval_shape(lambda: problem.first_iterate(prng.from_seed(0)))
    leaves, structure = jax.tree.flatten(shapes)
    ends = np.cumsum([leaf.size for leaf in leaves])
    u = np.eye(1, ends[-1])[0] if direction is None else _flat("direction", direction, shapes)
    if not u.any():
        raise InputError("direction is zero, so there is nothing to estimate.")
    if x_star is None:
        x_star = getattr(problem, "x_star", None)
    if x_star is None:
        raise InputError("Coverage needs the optimum, which this problem lacks. Pass x_star=.")
    optimum = _flat("x_star", x_star, shapes)
    truth, size = float(u @ optimum), float(np.abs(u) @ np.abs(optimum))
    parts = [part.reshape(leaf.shape) for part, leaf in zip(np.split(u, ends), leaves)]
    unknown = Target(structure.unflatten(parts), truth, size, variance=None)

    if covariance is not None:
        matrix = _check_covariance(covariance, len(u))
    elif not isinstance(problem, ReadyProblem):
        return unknown._replace(why_no_variance="If you know the covariance, pass covariance=.")
    else:
        try:
            matrix = problem.averaged_covariance
        except InputError as error:
            return unknown._replace(why_no_variance=f"{error} You may pass covariance=.")
    variance = float(u @ matrix @ u)
    if variance <= _ROUNDING * (np.abs(u) @ np.abs(matrix) @ np.abs(u)):
        return unknown._replace(why_no_variance="The covariance is zero in this direction.")
    return unknown._replace(variance=variance)


def _refuse_names(name: str, value: PyTree) -> None:
    if labelled_arrays.axis_names(value, 0) is not None:
        raise InputError(
            f"The labels of {name} cannot be matched, since a problem does not keep those of its "
            "coordinates. Put the entries in the order of x0, and pass them as a plain array."
        )


def _flat(name: str, value: PyTree, shapes: PyTree) -> np.ndarray:
    """A value that is shaped like an iterate, or is flat already, as one vector."""
    _refuse_names(name, value)
    value = labelled_arrays.numbered(value)
    leaves, structure = jax.tree.flatten(shapes)
    try:
        arrays = [checks.finite_array(name, part) for part in structure.flatten_up_to(value)]
    except ValueError:
        arrays = []
    if [array.shape for array in arrays] == [leaf.shape for leaf in leaves]:
        return np.concatenate([array.ravel() for array in arrays])
    size = sum(leaf.size for leaf in leaves)
    if not isinstance(value, dict):
        flat = np.atleast_1d(checks.finite_array(name, value))
        if flat.shape == (size,):
            return flat
    raise InputError(
        f"{name} must be shaped like x0, as {outline(shapes)}, or list its {size} numbers; "
        f"got {value!r}."
    )


def _check_covariance(covariance: ArrayLike, d: int) -> np.ndarray:
    _refuse_names("covariance", covariance)
    in_order = labelled_arrays.square("covariance", labelled_arrays.numbered(covariance))
    matrix = np.atleast_2d(checks.finite_array("covariance", in_order))
    if matrix.shape != (d, d):
        raise InputError(f"covariance must be a matrix of ({d}, {d}); got {matrix.shape}.")
    if np.linalg.eigvalsh(matrix + matrix.T)[0] < -1e-8 * np.abs(matrix).max():
        raise InputError("covariance has a negative eigenvalue; it must be positive semi-definite.")
    return matrix
