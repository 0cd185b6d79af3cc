"""Deep tails, by splitting the runs that climb and merging those that do not.

A `weighted` process makes `rare_draws`. After each `stretch` of its steps, passages are counted at
the `levels`, and `scores` steer the `resampling`. `ensembles` takes runs through all the stretches,
which a `pilot` has chosen. `splitter` shares out that work and the `plain_runs`, and `tail` is what
comes of it, with its `routes`.
"""

from mcjax.engine.splitting._deep_tail import deep_tail
from mcjax.engine.splitting._pilot import GROUP
from mcjax.engine.splitting._plain_runs import PLAIN_RUNS
from mcjax.engine.splitting._routes import Routes
from mcjax.engine.splitting._saving import BegunTail, Saving
from mcjax.engine.splitting._scores import Score
from mcjax.engine.splitting._splitter import ENSEMBLES, Splitter
from mcjax.engine.splitting._tail import KIND, DeepTail, join_tails, pooled, tail_from

__all__ = [
    "ENSEMBLES",
    "GROUP",
    "KIND",
    "PLAIN_RUNS",
    "BegunTail",
    "DeepTail",
    "Routes",
    "Saving",
    "Score",
    "Splitter",
    "deep_tail",
    "join_tails",
    "pooled",
    "tail_from",
]
