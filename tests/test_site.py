"""The site leaves nothing out. `make docs` checks its links."""

import re

import public_names
import pytest
from support import TESTS

from mcjax.experiments._spec._schema import Batch, Experiment

ROOT = TESTS.parent
INDEX = (ROOT / "docs/api.md").read_text()


def test_the_navigation_has_every_page():
    listed = re.findall(r"(?m)[-:] (\S+\.md)$", (ROOT / "mkdocs.yml").read_text())
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("figures/*.md")]
    assert sorted(ROOT / page for page in listed) == sorted(pages)


@pytest.mark.parametrize("module", public_names.MODULES)
def test_each_public_module_has_a_page_in_the_index(module):
    page = f"reference/{module.removeprefix('mcjax.')}.md"
    assert f"({page})" in INDEX
    assert f"::: {module}\n" in (ROOT / "docs" / page).read_text()


@pytest.mark.parametrize(("where", "table"), [("At the top", Experiment), ("In `[batch]`", Batch)])
def test_the_index_has_every_experiment_key(where, table):
    keys = INDEX.split(f"- {where}: ")[1].split(".\n")[0]
    assert re.findall(r"`(\w+)`", keys) == list(table.model_fields)
