"""Update rules, step sizes and projections."""

from mcjax.methods import projections, schedules
from mcjax.methods._sgd import sgd

__all__ = ["projections", "schedules", "sgd"]
