"""The benchmark's workloads, each written three times: in mcjax, in idiomatic JAX and in Numba."""

from workloads import applications, averaged, regression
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
}

__all__ = ["WORKLOADS", "Workload"]
