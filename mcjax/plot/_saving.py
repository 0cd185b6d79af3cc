"""Figures as files, which are the same whenever their numbers are."""

import io
import os
from pathlib import Path

from matplotlib.figure import Figure

from mcjax.storage import atomic

_DOTS_PER_INCH = 170


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """The content of a "png" or "pdf" file of the figure."""
    buffer = io.BytesIO()
    undated = {"CreationDate": None} if file_format == "pdf" else None
    figure.savefig(buffer, format=file_format, dpi=_DOTS_PER_INCH, metadata=undated)
    return buffer.getvalue()


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write the figure, whole or not at all, in the format that the path's suffix names."""
    atomic.write(path, encode_figure(figure, Path(path).suffix.removeprefix(".")))
