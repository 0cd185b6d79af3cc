"""Run the examples, and rebuild docs/gallery.md and its pictures from their reports.

python scripts/make_gallery.py [--batches DIR]
"""

import argparse
import shutil
import tempfile
import time
import tomllib
from pathlib import Path

import mcjax

ROOT = Path(__file__).parent.parent
PICTURES = ROOT / "docs/gallery"

# Each example, with the file of its report that the gallery shows.
SHOWN = {
    "token": "figures/0-0-*.png",
    "deep_tail": "figures/0-0-*.png",
    "many_runs": "figures/0-0-*.png",
    "averaged_td": "figures/0-1-*.png",
    "coverage": "figures/0-0-*.png",
    "sample_complexity": "figures/0-0-*.png",
    "replay": "figures/0-0-*.png",
    "bias": "figures/0-0-*.png",
    "token_methods": "figures/0-0-*.png",
    "reverse_replay": "figures/0-0-*.png",
    "clipped_blocks": "figures/0-0-*.png",
    "linear_speed_up": "figures/0-0-*.png",
    "local_bias": "figures/0-0-*.png",
    "token_or_gossip": "figures/0-0-*.png",
    "stability": "figures/0-0-*.png",
}
_PREFACE = """# Gallery

Each picture comes from one [experiment file](batches.md), which takes at most about a minute on two
cores. Copy the one nearest to your question, and change it.

```sh
mcjax run examples/bias.toml --out bias
mcjax report bias   # writes bias/report/index.html
```

`python scripts/make_gallery.py` rebuilds this page. The papers have
[figures of their own](../figures/README.md).
"""


def draw(name: str, batch: Path) -> None:
    mcjax.experiments.run(ROOT / f"examples/{name}.toml", batch)
    mcjax.experiments.report(batch)
    (picture,) = (batch / "report").glob(SHOWN[name])
    shutil.copy(picture, PICTURES / f"{name}.png")


def entry(name: str) -> str:
    experiment = tomllib.loads((ROOT / f"examples/{name}.toml").read_text("utf-8"))
    return (
        f"## {experiment['title']}\n\n"
        f"![The figure of {name}.toml](gallery/{name}.png)\n\n"
        f"{experiment['caption']} ([{name}.toml](../examples/{name}.toml))\n"
    )


def page() -> str:
    return "\n".join([_PREFACE, *map(entry, SHOWN)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=Path, help="keep the runs here, and resume from them")
    options = parser.parse_args()
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in SHOWN:
            began = time.perf_counter()
            draw(name, (options.batches or Path(scratch)) / name)
            print(f"{name} ({time.perf_counter() - began:.0f} s)", flush=True)
    (ROOT / "docs/gallery.md").write_text(page(), "utf-8")


if __name__ == "__main__":
    main()
