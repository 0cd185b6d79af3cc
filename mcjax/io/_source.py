"""A file's bytes, whatever its name says: unpacked, recognised and decoded."""

import gzip
import io
import os
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet

from mcjax._util import checks
from mcjax._util.errors import InputError, TooLargeError

MOST_BYTES = 2**29
# With more candidates, the few accents of a short file pass for another script.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_PADDING = "\0\x1a"  # some programs end a file with these


def folded(name: str) -> str:
    """The name without differences of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Source:
    """A file, with what is known of its layout. `notes` collects what is done to it."""

    def __init__(
        self, path: Path, header: bool | None, separator: Any, decimal: Any, sheet: str | None
    ) -> None:
        self.name = str(path)
        self.header = header
        self.separator: Any = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
        self.is_separator_given = bool(separator)
        self.sheet = sheet
        self.decimal = checks.one_of("decimal", decimal, [None, ".", ","])
        self.notes: list[str] = []
        self.content = self._read(path)
        self.kind = self._recognise()
        if self.kind != "text":
            self.separator = None
        self.text = self._without_control_characters(self._decode()) if self.kind == "text" else ""

    def note_lines(self, note: str, lines: list[int]) -> None:
        """Add the note with the lines in place of its {}, unless there are none."""
        some = ", ".join(map(str, lines[:6])) + (", ..." if len(lines) > 6 else "")
        where = f"line {some}" if len(lines) == 1 else f"{len(lines):,} lines ({some})"
        self.notes += [note.replace("{}", where, 1)] if lines else []

    def error(self, message: str) -> InputError:
        return InputError(f"{self.name}: {message}")

    @contextmanager
    def parsing(self, kind: str) -> Iterator[io.BytesIO]:
        """Hand the bytes to a library, which may fail in many ways on a broken file."""
        try:
            yield io.BytesIO(self.content)
        except InputError:
            raise
        except Exception as error:
            raise self.error(f"it cannot be read as {kind}: {error}. Save it again.") from error

    def limit(self, what: str, count: int, most: int) -> None:
        """Refuse a count above `most`. `what` describes the file, with {} for the count."""
        if count > most:
            remedy = "Load it yourself and pass the arrays to mcjax."
            raise TooLargeError(
                f"{self.name} {what.format(count)}; the limit is {most:,}. {remedy}"
            )

    def _read(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                self.content = file.read(MOST_BYTES + 1)
        except OSError as error:
            is_misspelled = isinstance(error, FileNotFoundError) and path.parent.is_dir()
            others = os.listdir(path.parent) if is_misspelled else []
            hint = checks.suggestion(path.name, others, otherwise="Check the path.")
            raise InputError(f"Cannot read {self.name}: {error.strerror}. {hint}") from None
        if self.content.startswith(b"\x1f\x8b"):
            with self.parsing("gzip") as stream:
                return gzip.GzipFile(fileobj=stream).read(MOST_BYTES + 1)
        return self.content

    def _recognise(self) -> str:
        """One of numpy, xlsx, parquet and text."""
        self.limit("holds {:,} bytes or more", len(self.content), MOST_BYTES)
        if self.content.startswith(b"PK\x03\x04"):
            with self.parsing("a zip archive") as stream:
                members = zipfile.ZipFile(stream).infolist()
            self.limit("unpacks to {:,} bytes", sum(m.file_size for m in members), MOST_BYTES)
            return "numpy" if all(m.filename.endswith(".npy") for m in members) else "xlsx"
        if self.content[:4] == self.content[-4:] == b"PAR1":
            return "parquet"
        return "numpy" if self.content.startswith(b"\x93NUMPY") else "text"

    def _decode(self) -> str:
        unpadded = self.content.rstrip(_PADDING.encode())
        found = chardet.detect(unpadded, max_bytes=MOST_BYTES, include_encodings=_ENCODINGS)
        if (encoding := found["encoding"]) is None:
            raise self.error(
                "it is neither text nor a format that mcjax reads. Save it as .csv, .xlsx or .npz; "
                "pickles could run code, and are never loaded."
            )
        if encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
            self.notes.append(f"Decoded the text as {encoding}.")
        return io.TextIOWrapper(io.BytesIO(self.content), encoding, "replace").read()

    def _without_control_characters(self, text: str) -> str:
        text = text.rstrip(_PADDING)
        if (place := text.find("\0")) >= 0:
            line = text.count("\n", 0, place) + 1
            raise self.error(
                f"line {line} holds a NUL character. Remove it, or save the file again."
            )
        return text.replace("\ufeff", "").replace("\u200b", "")
