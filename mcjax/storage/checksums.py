"""The SHA-256 checksums by which damage to a stored file is found."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

_SEAL = b"\nmcjax sha256 "
_SEAL_BYTES = len(_SEAL) + 64


def seal(content: bytes | memoryview) -> bytes:
    """What to append to a file's bytes. netCDF readers ignore it."""
    return _SEAL + hashlib.sha256(content).hexdigest().encode()


def has_seal(content: bytes) -> bool:
    return content[-_SEAL_BYTES:].startswith(_SEAL)


def fits_seal(content: bytes) -> bool:
    return content[-_SEAL_BYTES:] == seal(memoryview(content)[:-_SEAL_BYTES])


def of_document(document: Mapping[str, object]) -> str:
    """That of a JSON object, without its own entry "checksum"."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def of_file(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
