from dataclasses import replace

import numpy as np

from sdpose import RigidObject
from sdpose.data.model_directory import ModelDirectory
from sdpose.evaluation.protocol import select_refiner_training_objects


def test_refiner_training_objects_include_distractors_and_exclude_held_out_objects():
    names = "own", "held out", "distractor", "new"
    objects = [RigidObject(index, name, 1, np.full((2, 3), index)) for index, name in enumerate(names)]
    model = replace(
        ModelDirectory.open(),
        objects=objects[:2],
        config={"refiner": {"hold_out": ["held out"]}},
        training={"data": {"other_meshes": ["distractor"]}, "stages": {}},
    )
    assert [obj.name for obj in select_refiner_training_objects(model, objects)] == ["own", "distractor"]
