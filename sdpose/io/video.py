"""Reading video files and webcams, and writing video files, one RGB frame at a time."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from sdpose.errors import InputError
from sdpose.io.files import write_atomically
from sdpose.io.images import MAX_PIXEL_COUNT
from sdpose.io.orientation import ORIENTATIONS_BY_CLOCKWISE_DEG, orient_array

if TYPE_CHECKING:  # functions import it on use, since it slows the start of a command that has no video
    import av

SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg")
DEFAULT_FRAME_RATE = 30.0  # for sources that report none
MAX_MISSING_TRAILING_FRAME_COUNT = 3  # containers round their durations
VP9_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0", "crf": "24", "b": "0"}


class Video:
    """The upright RGB uint8 frames `(H, W, 3)` of `source`: a video file or a webcam index. It can be read once.

    A webcam is asked for `requested_size`. `size` is the frames' (width, height), `rate` is in frames per second, and
    `orientation` is the EXIF orientation that was applied to the stored frames.
    """

    def __init__(self, source: Path | int, requested_size: tuple[int, int] | None = None) -> None:
        self.rate, self.orientation = DEFAULT_FRAME_RATE, 1
        self.name = f"webcam {source}" if isinstance(source, int) else str(source)
        frames = (
            self._capture_frames(source, requested_size) if isinstance(source, int) else self._decode_frames(source)
        )
        # Only a decoded frame has a reliable size and rotation.
        for index, image in enumerate(frames):
            if image is not None:
                self.size = image.shape[1], image.shape[0]
                self._frames = chain(repeat(None, index), [image], frames)
                return
        raise InputError(f"{self.name} has no frame that can be decoded; save it as H.264 in an .mp4")

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield the undamaged frames."""
        return (image for image in self._frames if image is not None)

    def read_frames(self) -> Iterator[tuple[int, np.ndarray | None]]:
        """Yield each frame's index and image, which is None if damaged. A truncated file ends in `InputError`."""
        return enumerate(self._frames)

    def _capture_frames(self, index: int, requested_size: tuple[int, int] | None) -> Iterator[np.ndarray | None]:
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        capture = cv2.VideoCapture(index)
        try:
            if not capture.isOpened():
                raise InputError(f"{self.name} can't be opened; check its index, and that no other program uses it")
            if requested_size is not None:
                capture.set(cv2.CAP_PROP_FRAME_WIDTH, requested_size[0])
                capture.set(cv2.CAP_PROP_FRAME_HEIGHT, requested_size[1])
            self.rate = max(capture.get(cv2.CAP_PROP_FPS), 0) or DEFAULT_FRAME_RATE
            while (result := capture.read())[0]:
                yield cv2.cvtColor(result[1], cv2.COLOR_BGR2RGB)
        finally:
            capture.release()

    def _decode_frames(self, path: Path) -> Iterator[np.ndarray | None]:
        import av

        try:
            with av.open(str(path.absolute())) as container:
                if not container.streams.video:
                    raise InputError(f"{path} has no video stream; check the file")
                stream = container.streams.video[0]
                stream.codec_context.options = {"max_pixels": str(MAX_PIXEL_COUNT)}
                self.rate = float(stream.average_rate or DEFAULT_FRAME_RATE)
                for frame in _decode_stream(container, stream, path):
                    if frame is None or frame.is_corrupt:
                        yield None
                        continue
                    self.orientation = ORIENTATIONS_BY_CLOCKWISE_DEG.get(-frame.rotation % 360, 1)
                    yield orient_array(frame.to_ndarray(format="rgb24"), self.orientation)
        except av.FFmpegError as error:
            raise InputError(f"{path} can't be opened or read as a video ({error.strerror}); check it") from None


def _decode_stream(
    container: av.container.InputContainer, stream: av.VideoStream, path: Path
) -> Iterator[av.VideoFrame | None]:
    """Yield the frames of `stream` in presentation order, and None for each packet that fails to decode."""
    import av

    damaged_timestamps: list[int] = []  # a heap, since packets arrive in decoding order
    packet_count = end_timestamp = 0
    for packet in container.demux(stream):
        packet_count += packet.size > 0
        end_timestamp = max(end_timestamp, (packet.pts or packet.dts or 0) + (packet.duration or 0))
        try:
            frames = packet.decode()
        except av.FFmpegError:
            heapq.heappush(damaged_timestamps, packet.pts or 0)
            continue
        for frame in frames:
            while damaged_timestamps and (frame.pts is None or damaged_timestamps[0] < frame.pts):
                heapq.heappop(damaged_timestamps)
                yield None
            yield frame
    yield from repeat(None, len(damaged_timestamps))

    if container.format.name == "avi":  # its demuxer skips damaged chunks, and derives the duration from the file size
        missing_count = stream.frames - packet_count
    else:
        end_seconds = end_timestamp * (stream.time_base or 0)
        expected_count = packet_count * _get_duration_seconds(container, stream) / end_seconds if end_seconds else 0
        missing_count = round(expected_count) - packet_count
        missing_count *= missing_count > MAX_MISSING_TRAILING_FRAME_COUNT
    if missing_count > 0:
        raise InputError(f"{path} lacks about {missing_count} of its frames; check that it was copied completely")


def _get_duration_seconds(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    """Return the declared duration of `stream`, or 0 if it is unknown."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0


@contextmanager
def open_video_writer(path: Path, rate: float, size: tuple[int, int]) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that appends an RGB uint8 frame to the video at `path`, which is written atomically.

    `rate` is in frames per second, and `size` is (width, height). The video is VP9 in MP4, which browsers play.
    """
    import av

    with (
        write_atomically(path) as temporary_path,
        av.open(str(temporary_path.absolute()), "w", "mp4", options={"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream("libvpx-vp9", Fraction(rate).limit_denominator(1001), VP9_OPTIONS)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *size, "yuv420p"
        yield lambda image: container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
