"""Connecting to the Dask scheduler that `--scheduler` names."""

import asyncio
import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import jax

from mcjax._util.errors import InputError
from mcjax.cli import _device
from mcjax.cli._flags import Device

if TYPE_CHECKING:
    from distributed import Client

_ANSWER_SECONDS = 5


@contextmanager
def client_of(address: str | None, device: Device | None) -> Iterator["Client | None"]:
    """Gives a client of the scheduler, if there is one. `device` is then that of its workers."""
    if address is None:
        yield None
        return
    if not re.fullmatch(r"(\w+://)?[^/\s]+:\d+", address):
        raise InputError(f"--scheduler must be an address like tcp://HOST:8786; got {address!r}.")
    if importlib.util.find_spec("distributed") is None:
        raise InputError(
            '--scheduler needs the extra mcjax[dask]. In mcjax\'s folder: pip install ".[dask]".'
        )
    _device.select(None)
    with _connect(address) as client, jax.default_device(device):
        yield client


def _connect(address: str) -> "Client":
    import distributed

    async def kind_of_server() -> str:
        security = distributed.Security().get_connection_args("client")
        async with distributed.rpc(address, connection_args=security) as server:
            identity: Any = await server.identity()
        return identity["type"]

    try:
        # A client would wait for ever on a port that is open but silent.
        kind = asyncio.run(asyncio.wait_for(kind_of_server(), _ANSWER_SECONDS))
        if kind not in ("Worker", "Nanny"):
            return distributed.Client(address, set_as_default=False)
        cause = f"a {kind.lower()} answers there"
    except Exception as error:  # another kind of server fails in many ways
        cause = str(error) or f"no answer within {_ANSWER_SECONDS} s"
    raise InputError(
        f"Cannot reach a Dask scheduler at {address}: {cause.rstrip('.')}. Check that it is "
        "running, and that this is the address which it printed."
    )
