import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from sdpose import Camera, Pose, PoseEstimator, read_image
from sdpose.cli import main
from sdpose.data.model_directory import ZOO_DIRECTORY
from sdpose.data.objects import read_object
from sdpose.geometry.rotations import sample_rotation


@pytest.fixture(scope="session", autouse=True)
def _isolate_download_directory(tmp_path_factory):
    """Keep the datasets that a developer has downloaded from affecting test results."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SDPOSE_DATASETS", str(tmp_path_factory.mktemp("downloads")))
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def linemod_root():
    """The directory that contains the LineMOD subsets in `bop/` and published results in `peers/`."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "bop").is_dir():
        pytest.skip("needs the LineMOD images in ../shared")
    return directory


@pytest.fixture(scope="session")
def demo_directory():
    return ZOO_DIRECTORY / "demo"


@pytest.fixture(scope="session")
def demo_sample(demo_directory):
    """The demo image, its camera and the ground-truth `cam_from_obj`."""
    matrix = np.array(json.loads((demo_directory / "truth.json").read_text())["cam_from_obj"])
    camera = Camera.load(demo_directory / "camera.json")
    return read_image(demo_directory / "widget.jpg"), camera, Pose.from_matrix(matrix)


@pytest.fixture(scope="session")
def widget(demo_directory):
    return read_object(demo_directory / "widget.ply", 16, "mm")


@pytest.fixture(scope="session")
def anisotropic_camera():
    """Unequal focal lengths and an off-center principal point, which expose swapped axes."""
    return Camera(610.0, 655.0, 301.3, 262.8, 640, 480)


@pytest.fixture
def sample_pose(rng):
    return lambda: Pose(sample_rotation(rng), rng.uniform([-150, -100, 550], [150, 100, 900]))


@pytest.fixture(scope="session")
def estimator():
    return PoseEstimator.load()


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory, demo_directory):
    """A small BOP dataset of the demo object."""
    directory = tmp_path_factory.mktemp("data") / "scenes"
    arguments = [
        "--mesh",
        demo_directory / "widget.ply",
        "--up",
        "z",
        "--count",
        8,
        "--coordinates",
        "--out",
        directory,
    ]
    assert main(["render", *map(str, arguments), "poses.toppled=0", "objects=[3,5]", "clutter=0.6"]) == 0
    return directory


@pytest.fixture
def make_bop_dataset(tmp_path):
    """Write a BOP dataset without a renderer: black images 0 and 1 of scene 1, each with a box of id 1 at 500 mm."""

    def write_dataset(name="dataset", split="test", mesh_directory="models", scene_id=1, obj_id=1):
        root = tmp_path / name
        scene = root / split / f"{scene_id:06d}"
        (scene / "rgb").mkdir(parents=True)
        (root / mesh_directory).mkdir(exist_ok=True)
        trimesh.creation.box((40, 60, 90)).export(root / mesh_directory / f"obj_{obj_id:06d}.ply")
        info = {key: {"diameter": 115.3} for key in range(1, 4)}
        (root / mesh_directory / "models_info.json").write_text(json.dumps(info))
        for im_id in range(2):
            Image.new("RGB", (64, 48)).save(scene / "rgb" / f"{im_id:06d}.png")
        pose = {"obj_id": obj_id, "cam_R_m2c": np.eye(3).ravel().tolist(), "cam_t_m2c": [0, 0, 500]}
        camera = {"cam_K": [100, 0, 31.5, 0, 100, 23.5, 0, 0, 1]}
        (scene / "scene_gt.json").write_text(json.dumps(dict.fromkeys(range(2), [pose])))
        (scene / "scene_camera.json").write_text(json.dumps(dict.fromkeys(range(2), camera)))
        return root

    return write_dataset


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Run a command in an empty directory; return its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def torch_device(request):
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param
