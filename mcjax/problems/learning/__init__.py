"""Learning problems, in which every run draws its own data set from a population."""

from mcjax.problems.learning._games import saddle_family as saddle_family
from mcjax.problems.learning._games import square_auc as square_auc
from mcjax.problems.learning._learning import Learning as Learning
from mcjax.problems.learning._linear_models import linear_model as linear_model
from mcjax.problems.learning._linear_models import pairwise_auc as pairwise_auc
from mcjax.problems.learning._saddle_sections import Section as Section
from mcjax.problems.learning._saddle_sections import least as least
from mcjax.problems.learning._solvers import strongly_convex as strongly_convex
from mcjax.problems.learning._tables import signs as signs
from mcjax.problems.learning._tight import nearly_tight as nearly_tight
