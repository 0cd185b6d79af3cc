import jax.numpy as jnp
import numpy as np
import pytest
from support import sign_problem

import mcjax

TABLE = np.ones(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda x, z: x * TABLE[z]}, r"indexing a NumPy array.*jnp.asarray"),
        ({"loss": lambda x, z: x if z else -x}, "jnp.where"),
        ({"loss": lambda x, z: jnp.stack([x, x])}, "one real number"),
        ({"loss": lambda x: x}, r"must take \(x, z\)"),
        ({"data": lambda key: 1.0}, r"must take \(x, z, data\)"),
        ({"grad": lambda x, z, key: x}, "exactly one"),
        ({"loss": None, "grad": lambda x, z, key: jnp.ones(2)}, r"grad must return float64\[\]"),
        ({"gap": None}, "never guesses f\\*"),
        ({"x0": [0.0, np.nan]}, "x0 must be finite"),
        ({"metrics": {"gap": abs}}, "cannot be called"),
    ],
)
def test_slips_are_refused_at_construction(options, message):
    with pytest.raises(mcjax.InputError, match=message):
        sign_problem(**options)


def test_a_matrix_is_no_chain():
    with pytest.raises(mcjax.InputError, match=r"chains.finite\(P\)"):
        mcjax.Problem(np.eye(2), x0=0.0, loss=lambda x, z: x, gap=abs)
