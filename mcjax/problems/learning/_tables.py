"""Turning a table of features and targets into a population."""

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util.errors import InputError, warn
from mcjax.problems import _rank
from mcjax.problems._least_squares import regression_data


def prepared(
    features: ArrayLike, targets: ArrayLike, normalize: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The checked table; with `normalize`, in standardized columns and then rows of norm 1."""
    features, targets = regression_data(features, targets)
    if normalize:
        _standardize(features)
        norms = np.linalg.norm(features, axis=1, keepdims=True)
        features /= np.where(norms > 0, norms, 1)
    return features, targets


def _standardize(features: np.ndarray) -> None:
    """Centre and scale, in place, the columns that vary by more than rounding."""
    columns = features / _rank.units(np.abs(features).max(axis=0))  # so that no square overflows
    rounding = 4 * _rank.EPSILON
    spans = np.ptp(columns, axis=0)
    varies = spans > rounding
    if spans[~varies].any():
        warn(
            f"The columns {np.flatnonzero(~varies & (spans > 0)).tolist()} of features vary only "
            "in their last bits, and were taken as constant. If that is signal, subtract their "
            "offset."
        )
    centred = columns[:, varies] - columns[:, varies].mean(axis=0)
    centred -= centred.mean(axis=0)  # the first mean is rounded at the size of the offset
    # What rounding leaves of a row at the mean must not be blown up to norm 1.
    is_at_mean = np.abs(centred) <= np.minimum(rounding, 1e-6 * spans[varies])
    centred[is_at_mean.all(axis=1)] = 0
    features[:, varies] = centred / centred.std(axis=0)


def signs(labels: np.ndarray) -> np.ndarray:
    """Two classes as -1 and +1, the larger label being +1."""
    classes = np.unique(labels)
    if len(classes) != 2:
        raise InputError(
            f"This loss needs two classes, and the targets take {len(classes)} values."
        )
    return np.where(labels == classes[1], 1.0, -1.0)
