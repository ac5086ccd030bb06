"""Resumable download and safe extraction of the public datasets."""

import json
import shutil
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any, NamedTuple

from tqdm import tqdm

from sdpose.errors import InputError
from sdpose.io.files import wrap_read_errors, write_json

BOP_URL_TEMPLATE = "https://huggingface.co/datasets/bop-benchmark/{0}/resolve/main/{0}_{1}.zip"
VOC_URL = "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Archive:
    """A zip or tar file at `url`, to be extracted into `subdirectory` of the download root."""

    url: str
    subdirectory: str = ""


class _Member(NamedTuple):
    """A file of an archive: its relative path, its size in bytes, and the archive's own record of it."""

    name: str
    size: int
    record: Any


def _list_bop_archives(name: str, *parts: str) -> list[Archive]:
    return [
        Archive(BOP_URL_TEMPLATE.format(name, "base")),
        *(Archive(BOP_URL_TEMPLATE.format(name, part), name) for part in parts),
    ]


DATASETS = {
    "meshes": _list_bop_archives("lmo", "models"),
    "lm": _list_bop_archives("lm", "models", "test_all"),
    "lmo": _list_bop_archives("lmo", "models", "test_all"),
    "lm-pbr": _list_bop_archives("lm", "models", "train_pbr"),
    "voc2012": [Archive(VOC_URL)],
}


def download_archives(archives: Sequence[Archive], root: Path, mirror: str | None = None) -> None:
    """Download each of `archives` of which `root` lacks any file, and extract the missing files.

    `mirror` is a base URL that serves the same file names.
    """
    for archive in archives:
        name, directory = archive.url.rpartition("/")[2], root / archive.subdirectory
        archive_path = root / ".archives" / name
        manifest_path = root / ".archives" / f"{name}.done"
        extracted_names = []
        with suppress(FileNotFoundError, ValueError):  # version 0.1 left an empty file
            extracted_names = json.loads(manifest_path.read_bytes())
        if extracted_names and all((directory / file_name).exists() for file_name in extracted_names):
            continue
        archive_path.parent.mkdir(parents=True, exist_ok=True)
        fetch_url(f"{mirror.rstrip('/')}/{name}" if mirror else archive.url, archive_path)
        try:
            write_json(manifest_path, unpack_archive(archive_path, directory, set(extracted_names)))
        except InputError:
            archive_path.unlink()  # a corrupt archive can't be resumed
            raise
        archive_path.unlink()


def fetch_url(url: str, path: Path) -> None:
    """Download `url` to `path`, resuming a partial file if the server supports range requests."""
    existing_bytes = path.stat().st_size if path.exists() else 0
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, headers={"Range": f"bytes={existing_bytes}-"}), timeout=TIMEOUT_SECONDS
        ) as response:
            existing_bytes = existing_bytes if response.status == HTTPStatus.PARTIAL_CONTENT else 0
            remaining_bytes = int(response.headers.get("Content-Length", 0))
            progress = tqdm.wrapattr(
                response, "read", existing_bytes + remaining_bytes, desc=path.name, initial=existing_bytes, disable=None
            )
            with path.open("ab" if existing_bytes else "wb") as file, progress as source:
                shutil.copyfileobj(source, file, 2**16)
        if path.stat().st_size < existing_bytes + remaining_bytes:
            raise HTTPException("the connection closed early")
    except (urllib.error.URLError, HTTPException, TimeoutError, ConnectionError) as error:
        if getattr(error, "code", None) != HTTPStatus.RANGE_NOT_SATISFIABLE:  # else the file is already complete
            raise InputError(f"{url} could not be fetched ({error}); run the command again to resume") from None


def unpack_archive(path: Path, directory: Path, extracted_names: Collection[str] = ()) -> list[str]:
    """Extract the files of the zip or tar file at `path` that `directory` lacks, and return the names of all its files.

    Nothing is written unless every member is a regular file or directory that stays inside `directory`. An existing
    file is never replaced: it must have the member's size, or be one of the `extracted_names` of an earlier call.
    """
    with wrap_read_errors(path, "an archive"):
        archive = zipfile.ZipFile(path) if path.suffix == ".zip" else tarfile.open(path)  # noqa: SIM115
    with archive:
        members = _list_members(path, archive)
        missing_members = []
        for member in members:
            if not (target := directory / member.name).exists():
                missing_members.append(member)
            elif member.name not in extracted_names and target.stat().st_size != member.size:
                raise FileExistsError(f"{target} differs from the file in {path.name}; move it, or give another --out")
        if sum(member.size for member in missing_members) > shutil.disk_usage(path).free:
            raise OSError(f"there is not enough disk space to unpack {path}; free some and run the command again")
        open_member = archive.open if isinstance(archive, zipfile.ZipFile) else archive.extractfile
        try:
            for member in tqdm(missing_members, "extract", unit="file", disable=None):
                _extract_file(open_member(member.record), directory / member.name)  # type: ignore[arg-type]
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
            raise InputError(f"{path} is corrupt ({error}); run the command again to download it again") from None
    return [member.name for member in members]


def _list_members(path: Path, archive: zipfile.ZipFile | tarfile.TarFile) -> list[_Member]:
    """Return the files of `archive`, which was opened from `path`. Raises `InputError` for an unsafe member."""
    with wrap_read_errors(path, "an archive"):
        if isinstance(archive, zipfile.ZipFile):
            members = [_Member(info.filename, info.file_size, info) for info in archive.infolist() if not info.is_dir()]
        else:
            members = [_Member(info.name, info.size, info) for info in archive if not info.isdir()]
    for name, _, record in members:
        is_link = isinstance(record, tarfile.TarInfo) and not record.isfile()
        if is_link or Path(name).anchor or ".." in Path(name).parts:
            raise InputError(f"{path} contains {name}, which could write outside its directory; use another source")
    return members


def _extract_file(source: IO[bytes], path: Path) -> None:
    """Copy `source` to `path` atomically. The `fsync` of `write_atomically` is too slow for a dataset's files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    with source, temporary_path.open("wb") as file:
        shutil.copyfileobj(source, file)
    temporary_path.replace(path)
