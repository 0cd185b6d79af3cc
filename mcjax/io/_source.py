"""A file's bytes, whatever its name says: unpacked, recognised and decoded."""

import codecs
import gzip
import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io as scipy_io
from scipy import sparse

from mcjax import _checks
from mcjax._errors import InputError, TooLargeError

MOST_BYTES = 2**29
MOST_NODES = 10**7

_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old Excel file. Save it as .xlsx or .csv",
    b"PAR1": "a Parquet file. Save it as .csv",
    b"\x89HDF": "an HDF5 file. Save its arrays as .npz",
    b"\xfd7zXZ": "packed with xz. Unpack it, or use gzip",
    b"BZh9": "packed with bzip2. Unpack it, or use gzip",
    **{
        bytes([128, n]): "a pickle, which could run code. Save it as .csv or .npz"
        for n in range(2, 6)
    },
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Source:
    """`kind` is "xlsx", "numpy", "market" or "text". `notes` collects what is done to the input."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name, self.notes = os.fspath(path), []
        try:
            with open(path, "rb") as file:
                self.content = self._limited(file)
        except OSError as error:
            folder = Path(path).parent
            is_misspelt = isinstance(error, FileNotFoundError) and folder.is_dir()
            hint = _checks.suggestion(Path(path).name, os.listdir(folder)) if is_misspelt else ""
            hint = hint if hint.startswith("Did") else "Check the path."
            raise InputError(f"Cannot read {self.name}: {error.strerror}. {hint}") from None
        if self.content.startswith(b"\x1f\x8b"):
            with self.parsing("gzip"):
                self.content = self._limited(gzip.GzipFile(fileobj=io.BytesIO(self.content)))
        self.kind = self._recognise()

    def error(self, message: str) -> InputError:
        return InputError(f"{self.name}: {message}")

    @contextmanager
    def parsing(self, kind: str) -> Iterator[None]:
        """Libraries fail in many ways on a broken file."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise self.error(f"it cannot be read as {kind}: {error}. Save it again.") from error

    @cached_property
    def text(self) -> str:
        head = self.content[:4096]
        encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), "utf-8")
        if encoding == "utf-8" and head.count(0) > len(head) / 4:
            encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        try:
            text = self.content.decode(encoding)
        except UnicodeDecodeError:
            encoding, text = "Windows-1252", self.content.decode("cp1252", "replace")
        text = text.rstrip("\0\x1a")
        if "\0" in text:
            raise self.error("it is neither text nor a format that mcjax reads. Save it as .csv.")
        if not encoding.startswith("utf-8"):
            self.notes.append(f"Decoded the text as {encoding}.")
        return (
            text.replace("\r\n", "\n")
            .replace("\r", "\n")
            .replace("\ufeff", "")
            .replace("\u200b", "")
        )

    def arrays(self) -> dict[str, Any]:
        """The arrays of a NumPy, SciPy or Matrix Market file, by name."""
        stream = io.BytesIO(self.content)
        with self.parsing("arrays of numbers (pickled objects are never loaded)"):
            if self.kind == "market":
                stream = io.BytesIO(self.text.lstrip().encode())
                rows, columns, entries, *_ = scipy_io.mminfo(io.BytesIO(stream.getvalue()))
                self._check_shape(max(rows, columns), entries)
                return {"array": scipy_io.mmread(stream, spmatrix=False)}
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"array": loaded}
            if "format" not in loaded or "shape" not in loaded:
                return dict(loaded)
            self._check_shape(loaded["shape"].max(), 0)
            matrix: Any = sparse.load_npz(io.BytesIO(self.content))
            if hasattr(matrix, "check_format"):
                matrix.check_format()
            return {"array": matrix}

    def array(self) -> Any:
        arrays = self.arrays()
        if len(arrays) != 1:
            raise self.error(f"it holds the arrays {sorted(arrays)}. Save the one you mean alone.")
        (array,) = arrays.values()
        if array.dtype.kind not in "biuf" or array.ndim != 2:
            raise self.error(
                f"it must hold a 2-d array of reals; got {array.dtype}{list(array.shape)}."
            )
        return array

    def _check_shape(self, side: int, entries: int) -> None:
        if side > MOST_NODES or entries > 2 * len(self.content):
            raise TooLargeError(
                f"{self.name} announces {side:,} rows and {entries:,} entries: more than the limit "
                f"of {MOST_NODES:,} rows, or than the file can hold."
            )

    def _limited(self, file: Any) -> bytes:
        pieces = []
        while piece := file.read(2**24):
            pieces.append(piece)
            self._check_length(2**24 * (len(pieces) - 1) + len(piece))
        return b"".join(pieces)

    def _check_length(self, length: int) -> None:
        if length > MOST_BYTES:
            raise TooLargeError(
                f"{self.name} holds more than {MOST_BYTES >> 20} MiB, the limit of the readers. "
                "Load it yourself and pass the arrays to mcjax."
            )

    def _recognise(self) -> str:
        for magic, what in _REFUSED.items():
            if self.content.startswith(magic):
                raise self.error(f"it is {what}.")
        if self.content.startswith(b"\x93NUMPY"):
            return "numpy"
        if self.content.startswith(b"PK\x03\x04"):
            with self.parsing("a zip archive"):
                members = zipfile.ZipFile(io.BytesIO(self.content)).infolist()
            self._check_length(sum(member.file_size for member in members))
            if all(member.filename.endswith(".npy") for member in members):
                return "numpy"
            if any(member.filename.startswith("xl/") for member in members):
                return "xlsx"
            raise self.error("it is a zip archive, but neither .xlsx nor .npz. Unpack it.")
        if not self.text.strip():
            raise self.error("it is empty.")
        return "market" if self.text.lstrip()[:14].lower() == "%%matrixmarket" else "text"
