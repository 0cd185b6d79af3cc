"""`--scheduler` where there is none. tests/experiments/test_cluster.py has a real one."""

import importlib.util
import socket

import pytest
from batches import write

import mcjax


@pytest.mark.parametrize("is_open", [False, True])
def test_a_port_that_refuses_or_stays_silent_is_reported(cli, tmp_path, monkeypatch, is_open):
    monkeypatch.setattr("mcjax.cli._scheduler._ANSWER_SECONDS", 0.2)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_open:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        output = cli("run", write(tmp_path), "--out", "out", "--scheduler", address)
    assert output.code == 2
    assert f"Cannot reach a Dask scheduler at {address}: no answer within" in output.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--scheduler", ""], "like tcp://HOST:8786"),
        (["--scheduler", "tcp://:8786"], "like tcp://HOST:8786"),
        (["--scheduler", "127.0.0.1"], "like tcp://HOST:8786"),
        (["--scheduler", "tcp://127.0.0.1:1", "--distributed"], "without jax.distributed"),
        (["--scheduler", "tcp://127.0.0.1:1"], "mcjax[dask]"),
    ],
)
def test_mistakes_are_named_without_connecting(cli, tmp_path, monkeypatch, flags, message):
    find_spec = importlib.util.find_spec

    def without_dask(name, *arguments):
        return None if name == "distributed" else find_spec(name, *arguments)

    monkeypatch.setattr(importlib.util, "find_spec", without_dask)
    output = cli("run", write(tmp_path), "--out", "out", *flags)
    assert (output.code, output.out) == (2, "")
    assert message in output.err


def test_an_address_is_no_client(tmp_path):
    with pytest.raises(mcjax.InputError, match="client must be a synchronous distributed.Client"):
        mcjax.experiments.run(write(tmp_path), tmp_path / "out", client="tcp://127.0.0.1:1")
