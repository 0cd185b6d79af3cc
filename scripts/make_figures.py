"""Rebuild the figures, their plotted numbers and the claims page from figures/*.toml.

    python scripts/make_figures.py [NAME ...] [--out DIR] [--quick]

A name is a figure's number or any part of its file name. `--quick` takes the values in the files'
`# quick:` comments, which check the machinery and show nothing. With names, their rows of the
claims page are printed, and the page is left as it is.
"""

import argparse
import csv
import re
import shutil
import sys
import tempfile
import time
import tomllib
import warnings
from pathlib import Path

import jax
from paper import claims
from paper.choosing import Reports, figure_number
from paper.layouts import LAYOUTS
from paper.panel import Panel
from paper.picture import picture, typeset

import mcjax

FIGURES = Path(__file__).parent.parent / "figures"
QUICK_FIGURES = Path("mcjax-out/figures")


def run_experiment(name: str, scratch: Path, batches: Path, quick: bool) -> Reports:
    """Run a figure's experiment from a copy in `scratch`, into a directory under `batches`."""
    text = (FIGURES / f"{name}.toml").read_text()
    if quick:
        text = re.sub(r"(?m)^(\w+) = .*# quick: (.*)$", r"\1 = \2", text)
    experiment = scratch / f"{name}.toml"
    experiment.write_text(text)
    for module in FIGURES.glob("*.py"):
        shutil.copy(module, scratch)
    mcjax.experiments.run(experiment, batches / name)
    return mcjax.experiments.load(batches / name)


def share_compilations(folder: Path) -> None:
    """Many jobs start or observe their runs alike, and JAX sees that only in a cache on disk."""
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def write_figure(name: str, reports: Reports, out: Path) -> None:
    panels = LAYOUTS[name](reports)
    write_numbers(out / f"{name}.csv", panels)
    for suffix in ("png", "pdf"):
        mcjax.plot.save_figure(picture(panels), out / f"{name}.{suffix}")


def write_numbers(path: Path, panels: list[Panel]) -> None:
    """Write every plotted point as a row of CSV."""
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["panel", "quantity", "curve", "axis", "x", "value", "low", "high"])
        for place, panel in enumerate(panels, 1):
            for label, curve in panel.curves.items():
                cell = f"'{label}" if label.startswith("-") else label  # not a formula
                for numbers in zip(curve.x, curve.value, curve.low, curve.high):
                    rounded = [f"{number:.6g}" for number in numbers]
                    writer.writerow([place, panel.quantity, cell, curve.axis, *rounded])


def gallery() -> str:
    """The page that shows every figure with its caption, as Markdown."""
    parts = ["# Figures\n\n`make figures` rebuilds them. Bands are 99% intervals.\n"]
    for name in LAYOUTS:
        experiment = tomllib.loads((FIGURES / f"{name}.toml").read_text())
        links = ", ".join(f"[{kind}]({name}.{kind})" for kind in ("toml", "pdf", "csv"))
        parts.append(f"## {figure_number(name)}. {typeset(experiment['title'])}\n")
        parts.append(f"![]({name}.png)\n")
        parts.append(f"{typeset(experiment['caption'])} ({links})\n")
    return "\n".join(parts)


def figures_called(word: str) -> list[str]:
    """The figures with this number, or with this word in their names."""
    if word.isdecimal():
        return [name for name in LAYOUTS if figure_number(name) == int(word)]
    return [name for name in LAYOUTS if word in name]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out", type=Path, help="by default figures/, unless --quick")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--batches", type=Path, help="keep the runs here, and resume from them")
    options = parser.parse_args()
    for word in options.names:
        if not figures_called(word):
            parser.error(f"no figure is called {word!r}; choose from {list(LAYOUTS)}")
    return options


def main() -> None:
    options = parse_options()
    wanted = {name for word in options.names for name in figures_called(word)}
    out = options.out or (QUICK_FIGURES if options.quick else FIGURES)
    out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", mcjax.SimulationWarning)  # several figures misstep on purpose

    reports = {}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        share_compilations(options.batches or scratch)
        for name in sorted(wanted or LAYOUTS):
            began = time.perf_counter()
            reports[name] = run_experiment(name, scratch, options.batches or scratch, options.quick)
            write_figure(name, reports[name], out)
            print(f"{out / name}.png ({time.perf_counter() - began:.0f} s)", flush=True)
    page = claims.page(reports)
    if len(reports) == len(LAYOUTS):
        (out / "claims.md").write_text(page, "utf-8")
        (out / "README.md").write_text(gallery(), "utf-8")
    else:
        print(*re.findall(r"(?m)^(?:\| (?!Statement)|- \*\*.*\*\* \().*", page), sep="\n")
    if not options.quick and (faults := claims.faults(reports)):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
