"""The output directory of one evaluation, chosen so that no other run's files and no user's files are replaced."""

from collections.abc import Callable, Mapping
from itertools import chain, count
from pathlib import Path

from sdpose.io.output_directory import OutputDirectory


def write_outputs(
    directory: Path, writers: Mapping[str, Callable[[Path], None]], owner: str, label: str, is_separate: bool = False
) -> Path:
    """Call each of `writers`, by file name, with its path, and return the directory of those files.

    `owner` identifies the run's inputs and options. The files go into `directory`, unless the run `is_separate` or
    would replace a file that is not an unmodified output of `owner`. They then go into the first subdirectory
    of `label`, `label_2`, ... where it would not.
    """
    subdirectories = (directory / f"{label}{f'_{number}' if number > 1 else ''}" for number in count(1))
    candidates = map(OutputDirectory, chain([] if is_separate else [directory], subdirectories))
    output = next(
        candidate
        for candidate in candidates
        if (candidate.path.is_dir() or not candidate.path.exists())
        and all(candidate.can_write(candidate.path / name, owner) for name in writers)
    )
    for name, write in writers.items():
        write(output.path / name)
        output.record_output(output.path / name, owner)
    return output.path
