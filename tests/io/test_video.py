import av
import numpy as np
import pytest

from sdpose import InputError
from sdpose.io.video import Video, open_video_writer

FRAME_COUNT = 20


def write_video(path, codec, rotation_deg=0, **options):
    """Write frames whose top half has the brightness `10 * index + 20`."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        stream.codec_context.width, stream.codec_context.height = 64, 48
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation_deg:
            stream.set_display_rotation(rotation_deg)
        for index in range(FRAME_COUNT):
            image = np.zeros((48, 64, 3), np.uint8)
            image[:24] = 10 * index + 20
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return path


def list_packets(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size, packet.pts * packet.time_base) for packet in container.demux() if packet.size]


@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9", "mpeg4", "mjpeg"])
def test_read_frames_keeps_frame_indices_after_damaged_packet(codec, tmp_path):
    path = write_video(tmp_path / "a.mp4", codec)
    position, size, seconds = list_packets(path)[4]
    with path.open("r+b") as file:
        file.seek(position)
        file.write(bytes(size))
    frames = dict(Video(path).read_frames())
    assert len(frames) == FRAME_COUNT
    assert [index for index, image in frames.items() if image is None] == [25 * seconds]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.webm", "libvpx"), ("a.avi", "mjpeg"), ("a.mpg", "mpeg2video")],
)
def test_video_yields_every_frame_of_intact_file(name, codec, tmp_path):
    frames = Video(write_video(tmp_path / name, codec)).read_frames()
    assert [round(image[5, 5, 0] / 10) - 2 for _, image in frames] == list(range(FRAME_COUNT))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_video_raises_after_last_frame_of_truncated_file(name, tmp_path):
    path = write_video(tmp_path / name, "mjpeg", **({"movflags": "faststart"} if name == "a.mp4" else {}))
    path.write_bytes(path.read_bytes()[: list_packets(path)[10][0]])
    with pytest.raises(InputError, match="lacks about 10 of its frames"):
        list(Video(path))


def test_video_rotates_frames_upright(tmp_path):
    video = Video(write_video(tmp_path / "a.mp4", "mpeg4", rotation_deg=-90))
    image = list(video)[-1]
    assert (video.size, video.orientation) == ((48, 64), 6)
    assert image[:, 40].min() > 150 and image[:, 5].max() < 50


@pytest.mark.parametrize("size", [(64, 48), (65, 47)])
def test_open_video_writer_writes_vp9_at_given_size_and_rate(size, tmp_path):
    with open_video_writer(tmp_path / "a.mp4", 30000 / 1001, size) as write_frame:
        for _ in range(3):
            write_frame(np.full((*size[::-1], 3), (200, 100, 0), np.uint8))
    with av.open(str(tmp_path / "a.mp4")) as container:
        assert container.streams.video[0].codec_context.name == "vp9"
    video = Video(tmp_path / "a.mp4")
    assert (video.size, video.rate) == (size, pytest.approx(29.97, abs=0.01))
    assert np.allclose([image[20, 20] for image in video], [[200, 100, 0]] * 3, atol=5)
