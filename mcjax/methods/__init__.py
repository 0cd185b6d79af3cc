"""Update rules, step sizes and projections."""

from mcjax.methods import projections, schedules
from mcjax.methods._sgd import sgd
from mcjax.methods._sgda import sgda

__all__ = ["projections", "schedules", "sgd", "sgda"]
