"""The report as one HTML page that needs nothing else."""

import base64
from collections.abc import Iterator, Mapping
from html import escape

from mcjax.display import html
from mcjax.experiments._report import _overview
from mcjax.experiments._run._manifest import Manifest
from mcjax.studies import Report, report_html

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto;
       padding: 0 1rem; color: #1a1a1a; background: white; overflow-wrap: break-word }
h2 { margin-top: 2em }
img { width: 35rem; max-width: 100%; margin-top: 1rem }
pre { background: #f5f5f5; padding: 1rem; overflow-x: auto }
"""
_UNFINISHED = "This batch is unfinished. Only its stored runs are shown."
_ABOUT_THE_SWEEP = (
    "Each bar is the interval of its own point; they are not simultaneous over the sweep. "
    "The points share their random numbers, so their errors are not independent. "
    "Verdicts, and what each finding measures, are in the tables below."
)


def page(
    manifest: Manifest,
    reports: Mapping[str, Report],
    pictures: Mapping[str, Mapping[str, bytes]],
    sweep_pictures: Mapping[str, bytes],
    is_finished: bool,
) -> str:
    """The HTML of a batch's report. All that comes from the user is escaped.

    Args:
        reports: Each point's, by its label.
        pictures: The figures as PNG, by the point's label and then by their quantity.
        sweep_pictures: The figures across the sweep as PNG, by what they show.
    """
    experiment = manifest.experiment
    title = escape(experiment.title or "mcjax report")
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{html.STYLE}{_STYLE}</style>",
        f'<body class="mcjax"><h1>{title}</h1><p>{escape(experiment.caption)}</p>',
    ]
    if not is_finished:
        lines.append(html.notes([_UNFINISHED]))
    if len(reports) > 1:
        links = [f"#point-{number}" for number in range(len(reports))]
        lines.append(html.headline(_overview.headline(reports)))
        lines.append(html.table(_overview.table(reports), links=links))
        lines.append(html.notes(_overview.notes(reports)))
    if sweep_pictures:
        lines.append(f"<h2>Across the sweep</h2><p>{_ABOUT_THE_SWEEP}</p>")
        lines += _images(sweep_pictures)
    for number, (label, report) in enumerate(reports.items()):
        if len(reports) > 1:
            lines.append(f'<h2 id="point-{number}">{escape(label)}</h2>')
        lines.append(report_html(report.findings, report.notes))
        lines += _images(pictures[label])
    lines.append(f"{_settings(manifest)}</body></html>")
    return "\n".join(lines)


def _images(pictures: Mapping[str, bytes]) -> Iterator[str]:
    for description, png in pictures.items():
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        yield f'<img alt="{escape(description)}" src="{source}">'


def _settings(manifest: Manifest) -> str:
    """The page's section on the seed, the versions and the experiment file."""
    seed = manifest.experiment.seed
    backends = " and ".join(sorted({entry.backend for entry in manifest.jobs}))
    versions = ", ".join(f"{name} {version}" for name, version in manifest.versions.items())
    settings = f"Seed {seed}, {manifest.precision}, on {backends}. Run with {versions}."
    return f"<h2>Settings</h2><p>{escape(settings)}</p><pre>{escape(manifest.text)}</pre>"
