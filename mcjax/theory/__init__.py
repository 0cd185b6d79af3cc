"""Bounds, chain analysis and exact answers, in NumPy float64."""

from mcjax.theory import markov, pl, stability
from mcjax.theory._bias import stationary_bias as stationary_bias
from mcjax.theory._closed_forms import CycleAnalysis as CycleAnalysis
from mcjax.theory._closed_forms import RotationAnalysis as RotationAnalysis
from mcjax.theory._closed_forms import StickyAnalysis as StickyAnalysis
from mcjax.theory._crossing import Crossing as Crossing
from mcjax.theory._crossing import ScalarField as ScalarField
from mcjax.theory._crossing import crossing as crossing
from mcjax.theory._limit import LimitLaw as LimitLaw
from mcjax.theory._limit import averaged_covariance as averaged_covariance
from mcjax.theory._limit import last_covariance as last_covariance
from mcjax.theory._limit import law_of_gap as law_of_gap
from mcjax.theory._limit import limit_law as limit_law
from mcjax.theory._linear import Average as Average
from mcjax.theory._linear import LinearRecursion as LinearRecursion
from mcjax.theory._linear import long_run_covariance as long_run_covariance
from mcjax.theory._linear import mean_at_every_step as mean_at_every_step
from mcjax.theory._moments import tabulated_noise as tabulated_noise
from mcjax.theory._move_chain import MoveAnalysis as MoveAnalysis
from mcjax.theory._rounding import round_down as round_down
from mcjax.theory._rounding import round_up as round_up
from mcjax.theory._stochastic import ROUNDING as ROUNDING
from mcjax.theory._stochastic import Matrix as Matrix
from mcjax.theory._stochastic import has_one_way_moves as has_one_way_moves
from mcjax.theory._stochastic import normalize_rows as normalize_rows
from mcjax.theory._stochastic import square_matrix as square_matrix
from mcjax.theory._stochastic import state_count as state_count
from mcjax.theory._stochastic import stochastic_matrix as stochastic_matrix

__all__ = ["markov", "pl", "stability"]
