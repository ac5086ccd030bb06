"""Ownership of output files, so that a command replaces only its own earlier results for the same input."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

MANIFEST_NAME = ".sdpose-outputs.jsonl"


class OutputDirectory:
    """The directory `path`, with a manifest of each output file's owner and SHA-256.

    An owner is any string that identifies the input of a result. A file that the manifest lacks, or that was modified
    since it was recorded, belongs to the user. The manifest is append-only, so concurrent commands can share it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._records: dict[str, tuple[str, str]] = {}  # owner and digest by relative path
        manifest_path = path / MANIFEST_NAME
        for line in manifest_path.read_bytes().splitlines() if manifest_path.is_file() else []:
            with suppress(ValueError, TypeError):  # a killed command may leave a partial line
                name, owner, digest = json.loads(line)
                self._records[name] = owner, digest

    def get_owner(self, path: Path) -> str | None:
        """Return the owner of the file at `path` in this directory, or None unless it is an unmodified output."""
        owner, digest = self._records.get(self._get_name(path), (None, None))
        return owner if owner is not None and path.is_file() and _compute_digest(path) == digest else None

    def can_write(self, path: Path, owner: str) -> bool:
        """Return whether `path` in this directory does not exist, or is an unmodified output of `owner`."""
        return not os.path.lexists(path) or self.get_owner(path) == owner

    def record_output(self, path: Path, owner: str) -> None:
        """Record the file just written at `path` in this directory as an output of `owner`."""
        name, record = self._get_name(path), (owner, _compute_digest(path))
        if self._records.get(name) != record:
            self._records[name] = record
            with (self.path / MANIFEST_NAME).open("a", encoding="utf-8") as manifest:
                manifest.write(json.dumps([name, *record]) + "\n")

    def reserve_paths(self, stem: str, endings: Sequence[str], owner: str) -> list[Path]:
        """Return a path `stem + ending` for each of `endings`, all of which `owner` can write.

        `stem` receives the first suffix of `_2`, `_3`, ... that this requires. Missing files are created empty, so that
        a concurrent command selects other names. Call `record_output` after writing each file.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            paths = [self.path / f"{stem}{f'_{number}' if number > 1 else ''}{ending}" for ending in endings]
            if all(self.can_write(path, owner) for path in paths):
                with suppress(FileExistsError):
                    for path in paths:
                        if self.get_owner(path) != owner:
                            path.touch(exist_ok=False)
                            self.record_output(path, owner)
                    break
        return paths

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
