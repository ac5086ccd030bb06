import os
import shutil
import signal
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from sdpose.cli import overlay_writer
from sdpose.io.video import Video, open_video_writer
from sdpose.pipeline import PoseEstimator

HALF_SIZE_CAMERA = "--camera", "300,300,159.5,119.5"


@pytest.fixture
def no_detections(monkeypatch):
    """Skip the networks in tests of file handling."""
    monkeypatch.setattr(PoseEstimator, "detect", lambda *_: [])


def write_video(path, frame_count):
    with open_video_writer(path, 25, (320, 240)) as write_frame:
        for _ in range(frame_count):
            write_frame(np.zeros((240, 320, 3), np.uint8))


def count_output_frames(prefix):
    """Return the frame counts of a video's overlay and pose file."""
    lines = prefix.with_name(f"{prefix.name}_pose.jsonl").read_text().splitlines()
    return len(list(Video(prefix.with_name(f"{prefix.name}_pose.mp4")))), len(lines)


def test_damaged_frame_is_reported_and_skipped(run_infer, input_directory):
    status, records, stderr = run_infer(input_directory / "video-bad-frame" / "clip.mp4", "--track", *HALF_SIZE_CAMERA)
    assert status == 2 and "clip.mp4, frame 5 is damaged" in stderr
    assert [record["frame"] for record in records if record["poses"]] == [*range(5), *range(6, 24)]


def test_overlays_in_input_directory_replace_no_input_and_are_not_reprocessed(
    run_infer, input_directory, no_detections, tmp_path
):
    frames = input_directory / "frame-order" / "frames"
    shutil.copy(frames / "1.jpg", tmp_path / "part.jpg")
    shutil.copy(frames / "9.jpg", tmp_path / "part_pose.jpg")
    for _ in range(2):
        status, records, _ = run_infer(tmp_path, "--out", ".", *HALF_SIZE_CAMERA)
        assert (status, len(records)) == (0, 2)
    assert (tmp_path / "part_pose.jpg").read_bytes() == (frames / "9.jpg").read_bytes()
    expected_stems = {"part", "part_pose", "part_2_pose", "part_pose_pose"}
    assert {path.stem for path in tmp_path.glob("*.jpg")} == expected_stems


def test_videos_with_one_name_keep_separate_results_across_commands(run_infer, no_detections, tmp_path):
    for directory, frame_count in (("a", 2), ("b", 3), ("a", 4)):
        write_video(tmp_path / directory / "clip.mp4", frame_count)
        run_infer(f"{directory}/clip.mp4", "--out", "out", *HALF_SIZE_CAMERA)
    assert count_output_frames(tmp_path / "out" / "clip") == (4, 4)
    assert count_output_frames(tmp_path / "out" / "clip_2") == (3, 3)
    assert len(list((tmp_path / "out").glob("clip*"))) == 4


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(
    ("owner", "function_name", "expected_frame_count"),
    [(PoseEstimator, "detect", 2), (overlay_writer, "draw_overlay", 3)],
    ids=["estimating", "writing"],
)
def test_signal_keeps_video_results_and_ends_command(
    signal_number, owner, function_name, expected_frame_count, run_infer, no_detections, monkeypatch, tmp_path
):
    function, calls = getattr(owner, function_name), []

    def signal_on_third_call(*arguments, **options):
        calls.append(None)
        if len(calls) == 3:
            signal.raise_signal(signal_number)
        return function(*arguments, **options)

    monkeypatch.setattr(owner, function_name, signal_on_third_call)
    for name in ("first.mp4", "second.mp4"):
        write_video(tmp_path / name, 6)
    previous_handler = signal.signal(signal_number, lambda *_: None)  # pytest may run with the signal ignored
    try:
        status, _, _ = run_infer("first.mp4", "second.mp4", "--out", "out", *HALF_SIZE_CAMERA)
    finally:
        signal.signal(signal_number, previous_handler)

    assert status == 128 + signal_number
    assert count_output_frames(tmp_path / "out" / "first") == (expected_frame_count,) * 2
    assert not list((tmp_path / "out").glob("second*"))


def test_closed_pipe_keeps_video_results(run_infer, no_detections, monkeypatch, tmp_path):
    write_video(tmp_path / "clip.mp4", 6)
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        status, _, stderr = run_infer("clip.mp4", "--out", "out", *HALF_SIZE_CAMERA)
    assert (status, stderr) == (1, "")
    assert count_output_frames(tmp_path / "out" / "clip") == (1, 1)


def test_webcam_is_asked_for_camera_size_and_recordings_are_kept(run_infer, no_detections, monkeypatch, tmp_path):
    def open_webcam(_index):
        properties, has_frames = {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_FRAME_HEIGHT: 480}, [False, True, True]
        return SimpleNamespace(
            isOpened=lambda: True,
            set=properties.__setitem__,
            get=lambda key: properties.get(key, 0),
            read=lambda: (has_frames.pop(), np.zeros((*list(properties.values())[::-1], 3), np.uint8)),
            release=lambda: None,
        )

    monkeypatch.setattr(cv2, "VideoCapture", open_webcam)
    for _ in range(2):
        status, records, _ = run_infer(0, "--camera", "300,300,160,90,320,180", "--out", "out")
        assert (status, len(records)) == (0, 2)
    assert [Video(path).size for path in (tmp_path / "out").glob("webcam0*.mp4")] == [(320, 180)] * 2
