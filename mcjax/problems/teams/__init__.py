"""Many agents, each with a problem and a chain of its own, who seek one optimum."""

from mcjax.problems.teams._agents import agents
from mcjax.problems.teams._divided import divided

__all__ = ["agents", "divided"]
