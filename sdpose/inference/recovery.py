"""Where to look for a lost object that no detector knows: around its last box."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from sdpose.geometry.pose import Pose
from sdpose.inference.config import InferenceConfig
from sdpose.inference.edges import match_edges
from sdpose.inference.refinement import RefinementState, Refiner
from sdpose.inference.search import select_best_states
from sdpose.inference.types import Detection, Observation

# Of the searched box, in longer sides of the last one, nearest first.
BOX_OFFSETS = np.array(sorted(product(np.linspace(-0.6, 0.6, 5), repeat=2), key=lambda xy: np.hypot(*xy)))
MATCH_COUNT = 6


@dataclass(eq=False)
class LostObject:
    """The last `detection` of an object, its last `cam_from_obj` if it had one, and the frames since then."""

    detection: Detection
    cam_from_obj: Pose | None = None
    frame_count: int = 0

    def match_last_pose(
        self, refiner: Refiner, observation: Observation, config: InferenceConfig
    ) -> list[RefinementState]:
        """Refine the last pose from the positions where its edges match; return the best result, if there is one."""
        if self.cam_from_obj is None:
            return []
        obj = self.detection.obj
        poses = match_edges(observation, RefinementState(obj, self.cam_from_obj), MATCH_COUNT)
        states = refiner.refine(
            observation, [RefinementState(obj, pose) for pose in poses], config.selection_iteration_count, config
        )
        return refiner.refine(observation, select_best_states(states, 1), config.tracking_iteration_count, config)

    def select_search_boxes(self, config: InferenceConfig) -> list[Detection]:
        """Return one box to search for any rotation every `recovery_detection_interval` frames, else none.

        Every other search is in the last box, and the rest cycle through `BOX_OFFSETS`.
        """
        search_index, remainder = divmod(self.frame_count, max(config.recovery_detection_interval, 1))
        offset = BOX_OFFSETS[0 if search_index % 2 == 0 else 1 + search_index // 2 % (len(BOX_OFFSETS) - 1)]
        box = self.detection.box
        return [] if remainder else [Detection(self.detection.obj, box + np.tile(offset * max(box[2:] - box[:2]), 2))]
