"""Which share of a batch is this process's."""

import re
from typing import NamedTuple

import jax

from mcjax._util.errors import InputError
from mcjax.cli import _device
from mcjax.cli._flags import Cluster

_THIS_HOST = ("127.", "localhost:", "[::1]")


class Shard(NamedTuple):
    """The share with this number, counted from 0, of so many in total."""

    number: int
    total: int


def shard_of(cluster: Cluster) -> Shard:
    """The share that `--shard` gives, divided further among the processes that meet."""
    shard = _parse(cluster.shard)
    by_hand = [cluster.coordinator, cluster.processes, cluster.process_id]
    are_given = [flag is not None for flag in by_hand]
    if any(are_given) and not all(are_given):
        raise InputError("Give --coordinator, --processes and --process-id together.")
    if not cluster.distributed and not any(are_given):
        return shard
    if cluster.scheduler is not None:
        raise InputError("Dask shares out the chunks: give --scheduler without jax.distributed.")
    process = _meet(cluster)
    return Shard(shard.number + shard.total * process.number, shard.total * process.total)


def _parse(text: str) -> Shard:
    match = re.fullmatch(r"(?P<number>\d+)/(?P<total>\d+)", text)
    if match is None or int(match["number"]) >= int(match["total"]):
        raise InputError(f"--shard must be I/N, with I from 0 to N - 1, as in 0/8; got {text!r}.")
    return Shard(int(match["number"]), int(match["total"]))


def _meet(cluster: Cluster) -> Shard:
    """Learn this process's rank from `jax.distributed`, and part from the others again."""
    coordinator = cluster.coordinator
    is_local = coordinator is not None and coordinator.startswith(_THIS_HOST)
    try:
        jax.distributed.initialize(
            coordinator,
            cluster.processes,
            cluster.process_id,
            cluster_detection_method=None if coordinator is None else "deactivate",
            coordinator_bind_address=coordinator if is_local else None,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"The processes could not meet: {error} Start them with srun or on a TPU pod, or give "
            "--coordinator, --processes and --process-id."
        ) from error
    _device.start()
    process = Shard(jax.process_index(), jax.process_count())
    # Runs are independent. Parting now lets each process finish, or die, without the others.
    jax.distributed.shutdown()
    return process
