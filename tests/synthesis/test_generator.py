import numpy as np

from sdpose import Camera
from sdpose.data.bop import read_frames
from sdpose.data.objects import read_models
from sdpose.io.images import read_image
from sdpose.synthesis.generator import SceneGenerator
from sdpose.synthesis.scene_sampling import SceneConfig

WHITE_BACKGROUNDS = np.full((1, 8, 8, 3), 255, np.uint8)


def test_generated_dataset_has_consistent_poses_masks_and_depth(synthetic_dataset, widget):
    (obj,) = read_models(synthetic_dataset)
    assert obj.name == "widget" and obj.is_same_object(widget)
    occluded_count = 0
    for frame in read_frames(synthetic_dataset):
        for index, instance in enumerate(frame.instances):
            name, scene_directory = frame.get_mask_path(index).stem, frame.image.parents[1]
            amodal_mask, visible_mask = (
                read_image(scene_directory / kind / f"{name}.png")[..., 0] > 0 for kind in ("mask", "mask_visib")
            )
            points = instance.cam_from_obj.apply(np.load(scene_directory / "xyz" / f"{name}.npz")["xyz"])
            assert np.allclose(
                frame.camera.project(points[amodal_mask]), frame.camera.make_pixel_grid()[amodal_mask], atol=0.01
            )
            assert (
                np.allclose(frame.read_depth()[visible_mask], points[visible_mask, 2], atol=0.1)
                and not (visible_mask & ~amodal_mask).any()
            )
            occluded_count += visible_mask.sum() < amodal_mask.sum()
    assert occluded_count > 0


def test_render_frame_depends_only_on_frame_index(widget):
    generator = SceneGenerator([widget], [], WHITE_BACKGROUNDS, SceneConfig(), Camera.from_focal_length(100, 96, 64))
    first, other, repeated = (generator.render_frame(number)[1] for number in (3, 4, 3))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)
