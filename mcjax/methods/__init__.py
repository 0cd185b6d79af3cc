"""Methods, and wrappers and parts for any. `sgd`, `sgda` and `Method` stand at the top level."""

from mcjax.methods._averaged import Averaged as Averaged
from mcjax.methods._averaged import averaged
from mcjax.methods._blocks import Blocks as Blocks
from mcjax.methods._blocks import blocks
from mcjax.methods._compensated import CompensatedSum
from mcjax.methods._extragradient import extragradient
from mcjax.methods._mag import mag
from mcjax.methods._projections import Projection as Projection
from mcjax.methods._projections import ball as ball
from mcjax.methods._projections import box as box
from mcjax.methods._reverse_replay import reverse_replay
from mcjax.methods._richardson_romberg import richardson_romberg
from mcjax.methods._sag import sag
from mcjax.methods._schedules import PowerLaw as PowerLaw
from mcjax.methods._schedules import constant as constant
from mcjax.methods._schedules import decay as decay
from mcjax.methods._schedules import harmonic as harmonic
from mcjax.methods._schedules import power as power
from mcjax.methods._schedules import power_law as power_law
from mcjax.methods._schedules import size_at as size_at
from mcjax.methods._sgd import SGD as SGD
from mcjax.methods._sgd import SGDA as SGDA
from mcjax.methods._sgd import plain_schedule as plain_schedule
from mcjax.methods._sgd import sgd as sgd
from mcjax.methods._sgd import sgda as sgda
from mcjax.methods._skipping import skipping
from mcjax.methods._starting import check_method as check_method
from mcjax.methods._starting import first_state as first_state
from mcjax.methods._two_timescales import two_timescales
from mcjax.methods._wrapper import unwrapped as unwrapped
from mcjax.methods.distributed import Costs as Costs
from mcjax.methods.distributed import costs_of as costs_of
from mcjax.methods.distributed import delayed, gossip, local

__all__ = [
    "CompensatedSum",
    "averaged",
    "blocks",
    "delayed",
    "extragradient",
    "gossip",
    "local",
    "mag",
    "reverse_replay",
    "richardson_romberg",
    "sag",
    "skipping",
    "two_timescales",
]
