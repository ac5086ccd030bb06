"""The files that `sdpose infer` writes. Each belongs to one input, and replaces only that input's earlier result."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdpose.cli.frame_estimator import Frame
from sdpose.inference.types import Estimate
from sdpose.io.files import write_atomically
from sdpose.io.images import write_image
from sdpose.io.output_directory import OutputDirectory
from sdpose.io.video import Video, open_video_writer
from sdpose.visualization import draw_diagnostics, draw_overlay

type FrameWriter = Callable[[Frame, Sequence[Estimate], str], None]


@dataclass(frozen=True)
class OverlayWriter:
    """Writes overlays, a video's poses and, if `write_diagnostics`, diagnostic images into `directory`."""

    directory: OutputDirectory
    write_diagnostics: bool = False

    def is_output(self, path: Path) -> bool:
        """Return whether `path` is a file that an earlier command wrote into `directory`."""
        is_inside = self.directory.path.is_dir() and path.parent.samefile(self.directory.path)
        return is_inside and self.directory.get_owner(self.directory.path / path.name) is not None

    def write_image_results(self, frame: Frame, estimates: Sequence[Estimate]) -> Path:
        """Write the files of `estimates` in the image file `frame`, and return the overlay's path."""
        owner, ending = _identify_input(frame.path), "_pose.png" if frame.path.suffix.lower() == ".png" else "_pose.jpg"
        path = self._write_image(frame.path.stem, ending, owner, _draw_overlay(frame, estimates))
        self._write_diagnostic_images(path.name.removesuffix(ending), owner, frame, estimates)
        return path

    @contextmanager
    def open_video_results(self, source: Path | int, video: Video) -> Iterator[tuple[Path, FrameWriter]]:
        """Yield the overlay's path, and a function that appends a frame, its estimates and its JSON line.

        The files are completed even if the block raises, so that an interrupted video keeps its results.
        """
        # Every webcam recording is a new input.
        stem = f"webcam{source}" if isinstance(source, int) else source.stem
        owner = f"{stem} {uuid.uuid4()}" if isinstance(source, int) else _identify_input(source)
        overlay_path, poses_path = paths = self.directory.reserve_paths(stem, ["_pose.mp4", "_pose.jsonl"], owner)
        stem = overlay_path.name.removesuffix("_pose.mp4")
        stack = ExitStack()
        try:
            for path in paths:
                stack.callback(self.directory.record_output, path, owner)
            write_overlay = stack.enter_context(open_video_writer(overlay_path, video.rate, video.size))
            temporary_path = stack.enter_context(write_atomically(poses_path))
            poses_file = stack.enter_context(temporary_path.open("w", encoding="utf-8"))

            def write_frame(frame: Frame, estimates: Sequence[Estimate], json_line: str) -> None:
                write_overlay(_draw_overlay(frame, estimates))
                poses_file.write(json_line + "\n")
                self._write_diagnostic_images(f"{stem}_{frame.index:06d}", owner, frame, estimates)

            yield overlay_path, write_frame
        finally:
            stack.close()

    def _write_diagnostic_images(self, stem: str, owner: str, frame: Frame, estimates: Sequence[Estimate]) -> None:
        for index, estimate in enumerate(estimates):
            if self.write_diagnostics and estimate.coarse is not None:
                diagnostics = draw_diagnostics(frame.image, frame.resolved_camera.camera, estimate)
                self._write_image(stem, f"_explain_{index}_{re.sub(r'\W', '_', estimate.name)}.png", owner, diagnostics)

    def _write_image(self, stem: str, ending: str, owner: str, image: np.ndarray) -> Path:
        [path] = self.directory.reserve_paths(stem, [ending], owner)
        write_image(path, image)
        self.directory.record_output(path, owner)
        return path


def _draw_overlay(frame: Frame, estimates: Sequence[Estimate]) -> np.ndarray:
    camera, _, is_assumed = frame.resolved_camera
    return draw_overlay(frame.image, camera, estimates, show_uncertainty=not is_assumed)


def _identify_input(path: Path) -> str:
    return f"infer {path.resolve()}"
