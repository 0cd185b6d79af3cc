"""Rebuild the figures, their plotted numbers and the claims page from figures/*.toml.

    python scripts/make_figures.py [NAME ...] [--out DIR] [--quick]

A name is a figure's number or any part of its file name. `--quick` takes the values in the files'
`# quick:` comments, which check the machinery and show nothing.
"""

import argparse
import csv
import re
import shutil
import tempfile
import time
import tomllib
import warnings
from pathlib import Path

from paper import claims
from paper.panels import LAYOUTS, Panel
from paper.picture import picture, typeset

import mcjax
from mcjax.plot import _style

FIGURES = Path(__file__).parent.parent / "figures"


def write_numbers(path: Path, panels: list[Panel]) -> None:
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["panel", "quantity", "curve", "axis", "x", "value", "low", "high"])
        for number, panel in enumerate(panels, 1):
            for label, curve in panel.curves.items():
                for numbers in zip(curve.x, curve.value, curve.low, curve.high):
                    text = (f"'{label}" if label[0] == "-" else label), curve.axis
                    writer.writerow([number, panel.quantity, *text, *(f"{n:.6g}" for n in numbers)])


def gallery() -> str:
    parts = ["# Figures\n\n`make figures` rebuilds them. Bands are 99% intervals.\n"]
    for name in LAYOUTS:
        experiment = tomllib.loads((FIGURES / f"{name}.toml").read_text())
        links = ", ".join(f"[{kind}]({name}.{kind})" for kind in ("toml", "pdf", "csv"))
        parts.append(f"## {int(name[:2])}. {typeset(experiment['title'])}\n\n![]({name}.png)\n")
        parts.append(f"{typeset(experiment['caption'])} ({links})\n")
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out", type=Path, help="by default figures/, unless --quick")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--batches", type=Path, help="keep the runs here, and resume from them")
    options = parser.parse_args()
    fits = lambda word, name: int(word) == int(name[:2]) if word.isdecimal() else word in name
    for word in options.names:
        if not any(fits(word, name) for name in LAYOUTS):
            parser.error(f"no figure is called {word!r}; choose from {list(LAYOUTS)}")
    names = [n for n in LAYOUTS if not options.names or any(fits(w, n) for w in options.names)]
    out = options.out or (Path("mcjax-out/figures") if options.quick else FIGURES)
    out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", mcjax.SimulationWarning)  # several figures misstep on purpose

    reports = {}
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(FIGURES / "instances.py", scratch)
        for name in names:
            began, text = time.perf_counter(), (FIGURES / f"{name}.toml").read_text()
            if options.quick:
                text = re.sub(r"(?m)^(\w+) = .*# quick: (.*)$", r"\1 = \2", text)
            path, batch = Path(scratch, f"{name}.toml"), Path(options.batches or scratch, name)
            path.write_text(text)
            mcjax.experiments.run(path, batch)
            reports[name] = mcjax.experiments.load(batch)
            panels = LAYOUTS[name](reports[name])
            write_numbers(out / f"{name}.csv", panels)
            for suffix in ("png", "pdf"):
                _style.save(picture(panels), out / f"{name}.{suffix}")
            print(f"{out / name}.png ({time.perf_counter() - began:.0f} s)", flush=True)
    if len(reports) == len(LAYOUTS):
        (out / "claims.md").write_text(claims.page(reports), "utf-8")
        (out / "README.md").write_text(gallery(), "utf-8")


if __name__ == "__main__":
    main()
