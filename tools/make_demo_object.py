"""Write the bundled demo: the object's mesh, and a path-traced image with its camera and ground-truth pose."""

from dataclasses import asdict

from sdpose.data.meshes import write_mesh
from sdpose.data.model_directory import ZOO_DIRECTORY
from sdpose.geometry.objects import RigidObject
from sdpose.io.files import write_json
from sdpose.io.images import write_image
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.synthesis.generator import SceneGenerator
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.synthesis.scene_sampling import SceneConfig
from sdpose.synthesis.shapes import generate_distractors, make_demo_widget

if __name__ == "__main__":
    output_directory = ZOO_DIRECTORY / "demo"
    widget = RigidObject.from_mesh(16, "widget", make_demo_widget())
    poses = PoseDistribution("z", elevation=(30, 40), roll=5, toppled=0, distance=(3.6, 3.6))
    config = SceneConfig(poses, objects=(5, 5), clutter=1, orbit=1, camera_effects=False, paths=64)
    backgrounds = Backgrounds(None, 7)
    distractors = generate_distractors([widget], 8, 7)
    generator = SceneGenerator([widget], distractors, backgrounds, config, renderer="pathtracer", seed=7)
    scene, image = generator.render_frame(235)
    write_mesh(output_directory / "widget.ply", widget.require_mesh())
    write_image(output_directory / "widget.jpg", image)
    write_json(output_directory / "camera.json", {key: value for key, value in asdict(scene.camera).items() if value})
    write_json(output_directory / "truth.json", {"cam_from_obj": scene.objects[0].cam_from_obj.as_matrix().tolist()})
