"""The loop of `sdpose infer`: reads each source's frames, and passes their poses to the printer and the writer."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sdpose.cli.frame_estimator import Frame, FrameEstimator
from sdpose.cli.output import escape_control_characters
from sdpose.cli.overlay_writer import OverlayWriter
from sdpose.cli.pose_printer import PosePrinter
from sdpose.cli.signals import StopSignals
from sdpose.data import cameras
from sdpose.errors import InputError
from sdpose.geometry.camera import Camera
from sdpose.io import video
from sdpose.io.images import DepthImageError, list_images, read_image, read_image_header

log = logging.getLogger(__name__)


def is_webcam(source: Path) -> bool:
    """Return whether `source` is a webcam index."""
    return str(source).isdecimal() and not source.exists()


def is_video(source: Path) -> bool:
    """Return whether `source` is a video file or a webcam index."""
    return is_webcam(source) or (source.suffix.lower() in video.SUFFIXES and not source.is_dir())


@dataclass
class InferenceRunner:
    """Processes sources in turn. An invalid input is logged and sets `has_failed`, and processing continues."""

    frame_estimator: FrameEstimator
    camera_argument: str | None  # the value of --camera
    printer: PosePrinter
    writer: OverlayWriter | None  # None writes no files
    signals: StopSignals
    has_failed: bool = field(default=False, init=False)

    def process_source(self, source: Path) -> None:
        """Process `source`: an image, a directory of images, a video or a webcam index. Each has its own tracker."""
        self.frame_estimator.start_source()
        with self._log_input_errors():
            if source.is_dir():
                self._process_directory(source)
            elif is_video(source):
                self._process_video(source)
            else:
                self._process_image(source)

    def _process_directory(self, directory: Path) -> None:
        paths = [path for path in list_images(directory) if not (self.writer and self.writer.is_output(path))]
        depth_names = []
        for path in paths:
            with self._log_input_errors():
                try:
                    self._process_image(path)
                except DepthImageError:
                    depth_names.append(escape_control_characters(path.name))
        if len(depth_names) == len(paths):
            content = "only depth images" if paths else "no images"
            raise InputError(f"{directory} contains {content}; pass the directory that directly contains color images")
        if depth_names:
            log.warning(f"Skipped {len(depth_names)} depth image(s) among the inputs, such as {depth_names[0]}.")

    def _process_image(self, path: Path) -> None:
        image = read_image(path)
        camera = cameras.find_image_camera(path, self.camera_argument, *self._get_default_camera())
        frame = Frame(path, None, image, read_image_header(path).orientation, camera)
        estimates = self.frame_estimator.estimate_poses(frame)
        self.printer.print_estimates(frame, estimates)
        if self.writer is not None:
            with self.signals.set_interruptible(False):
                overlay_path = self.writer.write_image_results(frame, estimates)
            self.printer.print_overlay_path(overlay_path)

    def _process_video(self, path: Path) -> None:
        source = int(path.name) if is_webcam(path) else path
        frames = video.Video(source, self._find_webcam_size(path) if is_webcam(path) else None)
        camera = cameras.find_video_camera(
            path, frames.size, frames.orientation, self.camera_argument, *self._get_default_camera()
        )
        overlay_path = None
        # A signal takes effect only between writes, so the overlay and the poses end at the same frame.
        with self.signals.set_interruptible(False), ExitStack() as stack:
            for index, image in frames.read_frames():
                if image is None:
                    self._log_input_error(f"{path}, frame {index} is damaged and was skipped; check the file")
                    continue
                frame = Frame(path, index, image, frames.orientation, camera)
                with self.signals.set_interruptible(True):
                    estimates = self.frame_estimator.estimate_poses(frame)
                if self.writer is not None:
                    if overlay_path is None:  # opened late, so that an invalid option leaves earlier results intact
                        overlay_path, write_frame = stack.enter_context(self.writer.open_video_results(source, frames))
                    write_frame(frame, estimates, self.printer.format_json(frame, estimates))
                with self.signals.set_interruptible(True):  # a full pipe blocks
                    self.printer.print_estimates(frame, estimates)
        if overlay_path is not None:
            self.printer.print_overlay_path(overlay_path)

    def _get_default_camera(self) -> tuple[Camera | None, bool]:
        """Return the model's camera, and whether it is known."""
        model = self.frame_estimator.estimator.model
        return model.camera, cameras.is_model_camera_known(model)

    def _find_webcam_size(self, path: Path) -> tuple[int, int] | None:
        """Return the (width, height) at which the camera of the webcam `path` was calibrated, if that is known."""
        default, is_default_known = self._get_default_camera()
        source = self.camera_argument or cameras.find_sidecar_file(path)
        camera = Camera.load(source) if source else default if is_default_known else None
        return (camera.width, camera.height) if camera and camera.width else None

    def _log_input_error(self, error: object) -> None:
        log.error(f"error: {escape_control_characters(error)}")
        self.has_failed = True

    @contextmanager
    def _log_input_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._log_input_error(error)
