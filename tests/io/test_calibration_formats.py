import json
import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest

from sdpose import Camera, InputError

CAMERA = Camera(600, 610, 322, 241, 640, 480, (-0.2, 0.05, 0.001, 0.002, 0.0))
KINECT_COEFFICIENTS = {"k1": 0.7, "k2": -2.8, "p1": 0.0006, "p2": -0.0002, "k3": 1.6, "k4": 0.6, "k5": -2.6, "k6": 1.5}


@pytest.mark.parametrize("suffix", [".xml", ".yml", ".json"])
def test_camera_load_reads_files_written_by_opencv(suffix, tmp_path):
    storage = cv2.FileStorage(str(tmp_path / f"camera{suffix}"), cv2.FILE_STORAGE_WRITE)
    storage.write("calibration_time", "Mon 1 Jan, 10:00")
    storage.write("cameraResolution", np.array([640, 480], np.int32))
    storage.write("cameraMatrix", CAMERA.K)
    storage.write("dist_coeffs", np.array([CAMERA.distortion]))
    storage.release()
    assert Camera.load(tmp_path / f"camera{suffix}") == CAMERA


def test_camera_load_reads_numpy_files(tmp_path):
    np.savez(tmp_path / "camera.npz", mtx=CAMERA.K, dist=[CAMERA.distortion], size=(640, 480), rvecs=np.ones((2, 3)))
    np.save(tmp_path / "K.npy", CAMERA.K)
    assert Camera.load(tmp_path / "camera.npz") == CAMERA
    assert Camera.load(tmp_path / "K.npy") == Camera(600, 610, 322, 241)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("OPENCV 640 480 600 610 322.5 241.5 -0.2 0.05 0.001 0.002", CAMERA),
        ("SIMPLE_RADIAL 640 480 600 322.5 241.5 -0.2", replace(CAMERA, fy=600, distortion=(-0.2, 0, 0, 0, 0))),
        ("RADIAL_FISHEYE 640 480 600 322.5 241.5 1 2", replace(CAMERA, fy=600, distortion=(1, 2, 0, 0), fisheye=True)),
    ],
)
def test_camera_load_shifts_colmap_principal_point_by_half_a_pixel(parameters, expected, tmp_path):
    (tmp_path / "cameras.txt").write_text(f"# Camera list with one line of data per camera:\n1 {parameters}\n")
    assert Camera.load(tmp_path / "cameras.txt") == expected


def test_camera_load_does_not_select_colmap_camera_by_frame_number(tmp_path):
    first = struct.pack("<IIQQ3d", 1, 0, 640, 480, 500, 320, 240)
    second = struct.pack("<IIQQ8d", 2, 4, 640, 480, 600, 610, 322.5, 241.5, *CAMERA.distortion[:4])
    (tmp_path / "cameras.bin").write_bytes(struct.pack("<Q", 2) + first + second)
    assert Camera.load(f"{tmp_path}/cameras.bin#cam2") == CAMERA
    with pytest.raises(InputError, match="several cameras"):
        Camera.load(tmp_path / "cameras.bin", "1")


@pytest.mark.parametrize(
    ("image_size", "expected_pinhole"),
    [((2048, 1536), (1024, 1024, 1023.5, 805.9)), ((1280, 720), (640, 640, 639.5, 383.5))],
)
def test_camera_load_converts_kinect_factory_calibration_to_sensor_mode(image_size, expected_pinhole, tmp_path):
    parameters = [0.5, 0.525, 0.5, 2 / 3, 0.7, -2.8, 1.6, 0.6, -2.6, 1.5, 0, 0, -0.0002, 0.0006]
    intrinsics = {"ModelParameters": parameters, "ModelType": "CALIBRATION_LensDistortionModelBrownConrady"}
    cameras = [
        {"Purpose": f"CALIBRATION_CameraPurpose{name}", "SensorWidth": width, "SensorHeight": height}
        | {"Intrinsics": intrinsics}
        for name, width, height in (("Depth", 1024, 1024), ("PhotoVideo", 4096, 3072))
    ]
    (tmp_path / "kinect.json").write_text(json.dumps({"CalibrationInformation": {"Cameras": cameras}}) + "\0")

    camera = Camera.load(tmp_path / "kinect.json", image_size=image_size)

    assert (camera.fx, camera.fy, camera.cx, camera.cy) == pytest.approx(expected_pinhole)
    assert camera.distortion == tuple(KINECT_COEFFICIENTS.values())
    assert camera == Camera.load("{}/kinect.json#{}x{}".format(tmp_path, *image_size))


def test_camera_load_reads_kinect_sdk_calibration(tmp_path):
    parameters = {"cx": 322, "cy": 241, "fx": 600, "fy": 610, "codx": 0, "cody": 0, "metric_radius": 1.7}
    color = {
        "intrinsics": {
            "type": "K4A_CALIBRATION_LENS_DISTORTION_MODEL_BROWN_CONRADY",
            "parameter_count": 14,
            "parameters": {"param": parameters | KINECT_COEFFICIENTS},
        },
        "resolution_width": 640,
        "resolution_height": 480,
    }
    content = {"depth_camera_calibration": color | {"resolution_width": 512}, "color_camera_calibration": color}
    (tmp_path / "kinect.json").write_text(json.dumps(content))
    assert Camera.load(tmp_path / "kinect.json") == replace(CAMERA, distortion=tuple(KINECT_COEFFICIENTS.values()))
