"""Writing a file so that it is either whole or as it was."""

import os
import uuid
from pathlib import Path

from mcjax._util.errors import InputError


def write(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    path = Path(path)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Files written earlier are intact; "
            "free some space or choose another place."
        ) from error


def check_writable(folder: Path) -> None:
    """Fail now, not after the work is done."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot write into {folder}: {existing} is not a writable folder.")
