import json
import types

import jax
import pytest

from mcjax.cli import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        is_json = "--json" in arguments and stop.value.code == 0
        document = json.loads(out, parse_constant=refuse) if is_json else None
        return types.SimpleNamespace(code=stop.value.code, out=out, err=err, json=document)

    yield call
    jax.config.update("jax_enable_x64", False)
    jax.config.update("jax_default_device", None)
