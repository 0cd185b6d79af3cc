"""The benchmark's workloads, each written three times: in mcjax, in idiomatic JAX and in Numba."""

import dataclasses

from workloads import (
    applications,
    averaged,
    gossip,
    network,
    qlearning,
    regression,
    repellent,
    sag,
    softmax,
    td,
)
from workloads.agents import WORKLOADS as OF_AGENTS
from workloads.workload import Workload

WORKLOADS = {
    "scalar": regression.scalar,
    "token": regression.token,
    "demo": regression.demo,
    "sysid": applications.sysid,
    "minsep256": lambda: applications.minsep(256),
    "minsep2048": lambda: applications.minsep(2048),
    "logistic": averaged.logistic,
    "saddle": averaged.saddle,
    "wide": lambda: regression.token(d=128, every_step=False),
    "wide700": lambda: dataclasses.replace(regression.token(d=700, every_step=False), runs=256),
    "wide1024": lambda: dataclasses.replace(regression.token(d=1024, every_step=False), runs=256),
    "sag": sag.sag,
    "methods.sag": sag.built_in,
    "td": td.td,
    "qlearning": qlearning.qlearning,
    "softmax": softmax.softmax,
    "repellent": repellent.repellent,
    "network20": lambda: network.network(20),
    "network60": lambda: network.network(60),
    "minibatch": lambda: network.network(60, batch=24),
    "gossip": gossip.gossip,
    **OF_AGENTS,
}

__all__ = ["WORKLOADS", "Workload"]
