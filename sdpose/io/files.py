"""Text and JSON files, atomic writes, and conversion of parser exceptions to `InputError`."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sdpose.errors import InputError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds. Parent directories are created."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, as indented JSON."""
    write_text(path, json.dumps(content, indent=1) + "\n")


def read_text(path: Path) -> str:
    """Read `path` as UTF-8, ignoring a byte order mark."""
    with wrap_read_errors(path, "UTF-8 text"):
        return path.read_text(encoding="utf-8-sig")


def read_json(path: Path) -> Any:
    """Parse the JSON file at `path`."""
    with wrap_read_errors(path, "JSON"):
        return json.loads(path.read_bytes())


@contextmanager
def wrap_read_errors(path: Path | str, format_name: str) -> Iterator[None]:
    """Convert exceptions in the block to an `InputError` that names `path` and `format_name`, such as "a mesh"."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path} does not exist; check the path") from error
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise InputError(f"{path} can't be read as {format_name} ({cause}); check the file or get it again") from error
