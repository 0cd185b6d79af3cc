"""Whether an Optax transformation follows the gradient or opposes it, found by trying it."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import own_settings
from mcjax.methods import _optax
from mcjax.methods._optax_points import find

_PROBE_SIZE = 32  # enough entries that noise does not give them all one sign
_FIRST_STEPS = 12


def check_transform(transform: object) -> None:
    """Refuse, as a transformation of the gradient, what is none or would climb the loss."""
    if not isinstance(transform, optax.GradientTransformation):
        raise InputError(f"transform must be like optax.scale_by_adam(); got {transform!r}.")
    if _direction(transform) < 0:
        raise InputError(
            "transform reverses the gradient, as a complete optimiser does, so the method would "
            "climb the loss. Use its form without a learning rate, such as optax.scale_by_adam()."
        )
    if _expects_a_move(transform):
        raise InputError(
            "transform takes its input for the move and not for the gradient, so the method would "
            "climb the loss. Chain it after a learning rate, as in sgd(optax.chain(optax.sgd(0.1), "
            "transform)), or use project=mcjax.projections.box(0, math.inf)."
        )


def check_optimiser(optimiser: optax.GradientTransformation) -> None:
    """Refuse, as a complete optimiser, what has no learning rate."""
    if _direction(optimiser) > 0:
        raise InputError(
            "This Optax transformation has no learning rate, or two whose signs cancel, so it "
            "would climb the loss. Pass it as sgd(schedule, transform=...)."
        )


def _direction(transform: optax.GradientTransformation) -> int:
    """+1 if the updates follow the gradient, -1 if they oppose it, and 0 if that is not known."""
    if _is_known_to_descend(transform):
        return -1
    for up, down in zip(_probe(transform, 0.0, gradient=1.0), _probe(transform, 0.0, -1.0)):
        change = up - down  # any noise cancels
        if change.any():
            return int((change > 0).all()) - int((change < 0).all())
    return 0


def _is_known_to_descend(transform: optax.GradientTransformation) -> bool:
    """Whether it holds a line search, or SAM whose first moves climb on purpose."""
    try:
        state = jax.eval_shape(lambda x: _optax.init(transform, x), np.ones(_PROBE_SIZE))
    except InputError:  # it wants parameters of its own structure
        return False
    climbs_first = any(sam.cache is not None for sam in find(state, (optax.contrib.SAMState,)))
    return climbs_first or bool(find(state, _optax.LINE_SEARCHES))


def _expects_a_move(transform: optax.GradientTransformation) -> bool:
    """Whether a zero gradient gives a result that points to the origin, and so is no gradient."""
    for x in (-1.0, 1.0):
        moved = next(_probe(transform, x, gradient=0.0), None)
        if moved is not None and (moved * x < 0).all():
            return True
    return False


def _probe(
    transform: optax.GradientTransformation, x: float, gradient: float
) -> Iterator[np.ndarray]:
    """The updates at the first steps, and then at ever later ones, which ends any warm-up."""

    def loss(point: jax.Array) -> jax.Array:
        return 1 + gradient * point.sum() + (point - x) @ (point - x) / 2

    def field(point: jax.Array) -> jax.Array:
        return gradient + (point - x)

    def at_count(count: int, leaf: jax.Array) -> jax.Array:
        is_count = jnp.ndim(leaf) == 0 and jnp.issubdtype(jnp.result_type(leaf), jnp.signedinteger)
        return jnp.full_like(leaf, count) if is_count else leaf

    state = None
    for count in [*[None] * _FIRST_STEPS, *(4**power for power in range(2, 16))]:
        try:
            with jax.ensure_compile_time_eval(), own_settings():
                point = jnp.full(_PROBE_SIZE, x)
                state = _optax.init(transform, point) if state is None else state
                if count is not None:
                    state = jax.tree.map(lambda leaf, count=count: at_count(count, leaf), state)
                key = jax.random.key(0)
                moved, state = _optax.update(transform, state, point, key, field, loss)
                moved = np.asarray(moved)
        except Exception:  # it is traced, or wants parameters of its own structure
            return
        yield moved
