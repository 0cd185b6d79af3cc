"""Wrappers for learning on many machines: local steps, gossip, and fields that arrive late."""

from mcjax.methods.distributed._delayed import delayed
from mcjax.methods.distributed._gossip import gossip
from mcjax.methods.distributed._local import local
from mcjax.methods.distributed._replicated import Costs, costs_of

__all__ = ["Costs", "costs_of", "delayed", "gossip", "local"]
