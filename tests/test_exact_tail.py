"""The exact curve of figure 3."""

import itertools
import runpy
import tomllib

import numpy as np
import pytest
from deep_cases import EXACT
from support import TESTS

FIGURES = TESTS.parent / "figures"
MODULE = runpy.run_path(str(FIGURES / "exact_tail.py"))
crossing_probability = MODULE["crossing_probability"]


@pytest.mark.parametrize("after", [0, 6, 11])
@pytest.mark.parametrize("c", [0.77, 2.9, 6.1, 9.0])
def test_it_agrees_with_an_enumeration_of_all_paths(c, after):
    signs = np.array(list(itertools.product([1, -1], repeat=12)))
    probabilities = np.where(np.diff(signs) != 0, 0.3, 0.7).prod(axis=1) / 2
    x = np.zeros(len(signs))
    has_crossed = np.zeros(len(signs), bool)
    for k, sign in enumerate(signs.T):
        x -= 2 / (k + 3) * (x - sign)
        has_crossed |= (k + 1 > after) & ((k + 1 + 3) * x**2 / 2 > c)
    found = crossing_probability(c, flip=0.3, a=2, k0=3, steps=12, after=after, points=200_001)
    assert found == pytest.approx(probabilities[has_crossed].sum(), rel=1e-9, abs=0)


@pytest.mark.parametrize("c", EXACT["A"])
def test_it_gives_the_probabilities_of_case_a(c):
    found = crossing_probability(c, flip=0.1, a=2, k0=100, steps=5000)
    assert found == pytest.approx(EXACT["A"][c], rel=0.005, abs=0)


@pytest.mark.parametrize("c", EXACT["B"])
def test_it_gives_the_probabilities_of_case_b(c):
    found = crossing_probability(c, flip=0.01, a=2, k0=1000, steps=8000)
    assert found == pytest.approx(EXACT["B"][c], rel=0.02, abs=0)


@pytest.mark.parametrize(("flip", "c"), [(0.5, 39), (0.25, 107), (0.1, 263)])
def test_the_grid_is_fine_enough_for_the_figure(flip, c):
    study = tomllib.loads((FIGURES / "03-tail.toml").read_text())["study"]
    setting = {name: study[name] for name in ("a", "k0", "steps", "after")}
    found = crossing_probability(c, flip=flip, **setting)
    finer = crossing_probability(c, flip=flip, **setting, points=4 * MODULE["POINTS"])
    assert finer < 1e-12
    assert found == pytest.approx(finer, rel=0.01, abs=0)
