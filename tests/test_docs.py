import re
import shutil
import subprocess
import sys

import jax
import make_figures
import make_gallery
import pytest
from support import TESTS

import mcjax

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


@pytest.mark.parametrize(
    "page",
    # The cluster's page holds whole scripts, which experiments/test_cluster.py takes.
    [p for p in PAGES if blocks(p, "python") and p.stem != "cluster"],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("usual_promotion")
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    try:
        with jax.enable_x64("jax_enable_x64" in page.read_text()):
            exec("\n".join(blocks(page, "python")), {"__name__": __name__})
    finally:
        jax.config.update("jax_enable_x64", False)
    assert capsys.readouterr().out


def test_the_experiment_in_the_docs_runs(tmp_path):
    text, cases = blocks(ROOT / "docs/batches.md", "toml")
    (tmp_path / "e.toml").write_text(text)
    assert mcjax.experiments.run(tmp_path / "e.toml", tmp_path / "out")["computed"] == 2
    (tmp_path / "e.toml").write_text(text + cases)
    assert mcjax.experiments.run(tmp_path / "e.toml", tmp_path / "cases")["computed"] == 2 + 6


def test_the_comparison_in_the_docs_runs(tmp_path):
    (tmp_path / "e.toml").write_text(*blocks(ROOT / "docs/compare.md", "toml"))
    mcjax.experiments.run(tmp_path / "e.toml", tmp_path / "out")
    (report,) = mcjax.experiments.load(tmp_path / "out").values()
    assert report["SGD: a"].value in (0.25, 1, 4)


def test_the_conjecture_in_the_docs_is_short_and_is_refuted_in_an_experiment(tmp_path):
    page = ROOT / "docs/worst-case.md"
    program = blocks(page, "python")[0]
    assert len(program.splitlines()) <= 15
    (tmp_path / "conjecture.py").write_text(program.partition("\nbox = ")[0])
    (tmp_path / "e.toml").write_text(*blocks(page, "toml"))
    mcjax.experiments.run(tmp_path / "e.toml", tmp_path / "out")
    (report,) = mcjax.experiments.load(tmp_path / "out").values()
    assert str(report).startswith(blocks(page, "text")[0])


def test_the_examples_of_inference_are_short():
    lengths = [len(block.splitlines()) for block in blocks(ROOT / "docs/inference.md", "python")]
    assert max(lengths) <= 15


def test_no_block_of_code_escapes_these_tests():
    for page in PAGES:
        languages = set(re.findall(r"(?s)```(\w*)\n.*?```", page.read_text()))
        has_tested_toml = page.stem in ("batches", "compare", "worst-case", "your-method")
        assert languages <= {"python", "sh", "text", *["toml"] * has_tested_toml}, page.name


# Setting up is what CI itself does, so here `make` and `pip` only check what they are asked for.
SHELL = f"""
make() {{ command make --dry-run -C '{ROOT}' "$@"; }}
pip() {{ for extra in $(echo "$2" | tr '.[],' ' '); do grep "^$extra = " '{ROOT}/pyproject.toml'; done; }}
mcjax() {{ '{sys.executable}' -m mcjax "$@"; }}
"""


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda page: page.name)
def test_the_commands_in_the_docs_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for block in blocks(page, "sh"):
        command = ["bash", "-e", "-c", SHELL + block]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        if "--device gpu" in block and jax.default_backend() != "gpu":
            assert "Install JAX for your accelerator" in done.stderr
        else:
            assert done.returncode == 0, done.stderr
            assert done.stdout


def test_the_gallery_shows_every_example_with_its_caption():
    assert set(make_gallery.SHOWN) == {path.stem for path in ROOT.glob("examples/*.toml")}
    assert make_gallery.page() == (ROOT / "docs/gallery.md").read_text()


def test_the_method_in_the_docs_is_short_and_runs_in_an_experiment(tmp_path):
    page = ROOT / "docs/your-method.md"
    method = blocks(page, "python")[0]
    assert len(method.splitlines()) < 20
    (tmp_path / "heavy_ball.py").write_text(method)
    (tmp_path / "e.toml").write_text(*blocks(page, "toml"))
    mcjax.experiments.run(tmp_path / "e.toml", tmp_path / "out")
    calm, lively = (r["mean"] for r in mcjax.experiments.load(tmp_path / "out").values())
    assert calm.high < lively.low  # more momentum is a longer step


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("figures/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")([\w./-]+\.\w+)', page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_figures_page_has_the_captions_of_the_experiments():
    assert make_figures.gallery() == (ROOT / "figures/README.md").read_text("utf-8")
