"""The Markov chains that feed a method."""

from mcjax.chains._alias import AliasTable as AliasTable
from mcjax.chains._alias import Distribution as Distribution
from mcjax.chains._family import finite_family
from mcjax.chains._finite import FiniteChain, finite, iid, lazy_cycle, sticky
from mcjax.chains._finite import check_finite as check_finite
from mcjax.chains._finite import from_analysis as from_analysis
from mcjax.chains._finite import is_independent as is_independent
from mcjax.chains._finite import of_any_size as of_any_size
from mcjax.chains._masks import count_members as count_members
from mcjax.chains._masks import sum_over_members as sum_over_members
from mcjax.chains._repellent import Walker as Walker
from mcjax.chains._repellent import self_repellent
from mcjax.chains._replay import Replay as Replay
from mcjax.chains._replay import replay
from mcjax.chains._subsampling import Batch as Batch
from mcjax.chains._subsampling import MinSep as MinSep
from mcjax.chains._subsampling import (
    Subsampler,
    balls_in_bins,
    cyclic_poisson,
    min_sep,
    reshuffling,
)
from mcjax.chains._transitions import Moves as Moves
from mcjax.chains._transitions import Transitions as Transitions
from mcjax.chains._transitions import transitions
from mcjax.chains._walks import Graph as Graph
from mcjax.chains._walks import adjacency as adjacency
from mcjax.chains._walks import lazy_walk, metropolis_walk, simple_walk
from mcjax.chains._walks import node_labels as node_labels

__all__ = [
    "FiniteChain",
    "Subsampler",
    "balls_in_bins",
    "cyclic_poisson",
    "finite",
    "finite_family",
    "iid",
    "lazy_cycle",
    "lazy_walk",
    "metropolis_walk",
    "min_sep",
    "replay",
    "reshuffling",
    "self_repellent",
    "simple_walk",
    "sticky",
    "transitions",
]
