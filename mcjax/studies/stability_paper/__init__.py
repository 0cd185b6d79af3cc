"""The tests of "Stability and Generalization for Markov Chain Stochastic Gradient Methods".

Its formulas are in `mcjax.theory.stability`.
"""

from mcjax.studies.stability_paper._coupled import Coupled as Coupled
from mcjax.studies.stability_paper._generalization import generalization as generalization
from mcjax.studies.stability_paper._generalization import stability as stability
from mcjax.studies.stability_paper._optimization import optimization as optimization
