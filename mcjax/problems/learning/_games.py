"""Convex-concave learning problems."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks, labelled_arrays
from mcjax._util.errors import InputError
from mcjax.methods import ball
from mcjax.problems.learning._learning import Learning, certified
from mcjax.problems.learning._saddle_sections import Isotropic, Quadratic, least, on_ball, safe_norm
from mcjax.problems.learning._solvers import Saddle, frank_wolfe_gap, into_ball, saddle_point
from mcjax.problems.learning._tables import prepared, signs
from mcjax.theory.stability import Constants


def saddle_family(
    A: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    *,
    radii: tuple[float, float] = (1.0, 1.0),
    rho: float = 0.0,
    kappa: float = 0.0,
) -> Learning:
    """f(w, v) = w'Av + b.w - c.v - rho |v|^2 / 2 + kappa (|w| - |v|) on two balls, started at 0.

    w minimises and v maximises. By default the game is bilinear.

    Args:
        A, b, c: Member i of the population is (A[i], b[i], c[i]), of shapes (p, q), (p,) and (q,).
        radii: Those of the balls of w and of v.
        rho: If positive, the game is strongly concave.
        kappa: If positive, the game is non-smooth.

    Returns:
        The task, with its constants and its saddle point.

    Examples:
        >>> game = saddle_family(A=[[[1.0]]], b=[[0.5]], c=[[0.25]])
        >>> [player.round(3) for player in game.x_star]
        [array([0.25]), array([-0.5])]
    """
    A = checks.finite_array("A", labelled_arrays.dense("A", A), 3)
    b = checks.finite_array("b", labelled_arrays.dense("b", b), 2)
    c = checks.finite_array("c", labelled_arrays.dense("c", c), 2)
    members, p, q = A.shape
    if b.shape != (members, p) or c.shape != (members, q):
        raise InputError(
            f"With A of shape {A.shape}, b must be {members, p} and c {members, q}; "
            f"got {b.shape} and {c.shape}."
        )
    if np.shape(radii) != (2,):
        raise InputError(f"radii must be a pair of numbers; got {radii!r}.")
    r_w, r_v = (checks.real("A radius", radius, above=0) for radius in radii)
    rho = checks.real("rho", rho, least=0)
    kappa = checks.real("kappa", kappa, least=0)

    def loss(pair: tuple[jax.Array, jax.Array], row: jax.Array) -> jax.Array:
        w, v = pair
        A, b, c = jnp.split(row, [p * q, p * q + p])
        value = w @ (A.reshape(p, q) @ v + b) - c @ v
        if rho:
            value -= rho / 2 * (v @ v)
        if kappa:
            value += kappa * (safe_norm(w) - safe_norm(v))
        return value

    w_section = Isotropic(r_w, kappa=kappa)
    v_section = Isotropic(r_v, rho=rho, kappa=kappa)
    saddle = _saddle_of(A.mean(axis=0), b.mean(axis=0), c.mean(axis=0), w_section, v_section)

    A_max = np.linalg.norm(A, 2, (1, 2)).max()
    b_max = np.linalg.norm(b, axis=1).max()
    c_max = np.linalg.norm(c, axis=1).max()
    bilinear_range = 2 * (A_max * r_w * r_v + r_w * b_max + r_v * c_max)
    constants = Constants(
        G=kappa + max(A_max * r_v + b_max, A_max * r_w + c_max + rho * r_v),
        L=None if kappa else (rho + math.hypot(rho, 2 * A_max)) / 2,
        L_vw=float(np.linalg.norm(A.mean(axis=0), 2)),
        rho=rho,
        B=bilinear_range + rho * r_v**2 / 2 + kappa * (r_w + r_v),
        diameter=2 * (r_w + r_v),
    )
    task = Learning(
        loss,
        np.c_[A.reshape(members, -1), b, c],
        x0=(np.zeros(p), np.zeros(q)),
        project=(ball(r_w), ball(r_v)),
        saddle=True,
        constants=constants,
        x_star=(saddle.w, saddle.v),
        tolerance=saddle.gap,
        _sections=(w_section, v_section),
    )
    return certified(task)


def square_auc(
    features: ArrayLike, targets: ArrayLike, *, radius: float = 1.0, normalize: bool = True
) -> Learning:
    """AUC maximization with the square loss, as a saddle problem that needs one example a step.

    Its w minimises the mean of (1 - w . (positive - negative))^2 over pairs of examples. The
    minimising player is (w, a, b): the weights, and the two classes' mean scores.

    Args:
        features, targets, normalize: As in `linear_model`, with two classes.
        radius: That of the ball on which w lies.

    Returns:
        The task, with its constants and its saddle point.

    Examples:
        >>> task = square_auc([[1.0], [2.0], [4.0], [5.0]], [0, 0, 1, 1])
        >>> task.x_star[0].round(3)
        array([ 0.5,  0.5, -0.5])
    """
    features, targets = prepared(features, targets, normalize)
    labels = signs(targets)
    radius = checks.real("radius", radius, above=0)
    X = np.linalg.norm(features, axis=1).max()
    largest_score = radius * X
    p = float(np.mean(labels > 0))
    rho = 2 * p * (1 - p)

    def loss(pair: tuple[jax.Array, jax.Array], row: jax.Array) -> jax.Array:
        u, (alpha,) = pair
        label = row[-1]
        score = row[:-1] @ u[:-2]
        centre = jnp.where(label > 0, u[-2], u[-1])
        unweighted = (score - centre) ** 2 - 2 * (1 + alpha) * label * score
        return jnp.where(label > 0, 1 - p, p) * unweighted + rho / 2 * (1 - alpha**2)

    def project(u: jax.Array) -> jax.Array:
        return jnp.concatenate([ball(radius)(u[:-2]), u[-2:].clip(-largest_score, largest_score)])

    # With a, b and alpha at their best, the risk is rho (w' spread w / 2 - shift . w) + constant.
    classes = features[labels > 0], features[labels < 0]
    means = np.array([rows.mean(axis=0) for rows in classes])
    shift = means[0] - means[1]
    covariances = (np.atleast_2d(np.cov(rows.T, bias=True)) for rows in classes)
    spread = sum(covariances, np.outer(shift, shift))
    w = on_ball(spread, -shift, radius)

    task = Learning(
        loss,
        np.c_[features, labels],
        x0=(np.zeros(len(w) + 2), np.zeros(1)),
        project=(project, ball(2 * largest_score)),
        saddle=True,
        constants=_auc_constants(p, X, radius),
        x_star=(np.r_[w, means @ w], np.array([-shift @ w])),
        tolerance=frank_wolfe_gap(w, rho * (spread @ w - shift), radius),
        _sections=(Quadratic(radius), Isotropic(2 * largest_score, rho=rho)),
    )
    return certified(task)


def _saddle_of(
    A: np.ndarray, b: np.ndarray, c: np.ndarray, w_section: Isotropic, v_section: Isotropic
) -> Saddle:
    """The saddle point of one member of `saddle_family`."""

    def descend(w: np.ndarray, size: float) -> np.ndarray:
        return into_ball(w - size * b, w_section.radius, size * w_section.kappa)

    def ascend(v: np.ndarray, size: float) -> np.ndarray:
        damping = 1 + size * v_section.rho
        shrink = size * v_section.kappa / damping
        return into_ball((v - size * c) / damping, v_section.radius, shrink)

    def gap(w: np.ndarray, v: np.ndarray) -> float:
        uncoupled = w_section.value(np.r_[b, 0], w) + v_section.value(np.r_[c, 0], v)
        w_reply = least(w_section, np.r_[A @ v + b, 0])
        v_reply = least(v_section, np.r_[c - w @ A, 0])
        return uncoupled - (w_reply + v_reply)

    return saddle_point(A, descend, ascend, gap)


def _auc_constants(p: float, X: float, radius: float) -> Constants:
    """The constants of `square_auc`, for a share p of positive examples and |features| <= X."""
    q = max(p, 1 - p)
    rho = 2 * p * (1 - p)
    score = radius * X

    def curvature(weight: float) -> float:
        """The norm of an example's Hessian in its score, its class's centre and alpha."""
        hessian = [
            [2 * weight * X**2, -2 * weight * X, -2 * weight * X],
            [-2 * weight * X, 2 * weight, 0],
            [-2 * weight * X, 0, -rho],
        ]
        return float(np.linalg.norm(hessian, 2))

    return Constants(
        G=max(2 * q * X * math.hypot(1 + 4 * score, 2 * radius), 2 * score * (q + rho)),
        L=max(curvature(p), curvature(1 - p)),
        rho=rho,
        B=4 * q * score * (1 + 3 * score) + 2 * rho * score**2,  # the sum of its terms' ranges
        diameter=2 * radius * math.sqrt(1 + 2 * X**2) + 4 * score,
    )
