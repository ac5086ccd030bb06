"""Generated meshes: distractors for scenes, training shapes for the refiner, and the demo object."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import trimesh

from sdpose.geometry.mesh import Mesh, concatenate_meshes
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.remesh import subdivide_long_edges
from sdpose.geometry.rotations import rotvec_to_matrix, sample_rotation

MAX_EDGE_LENGTH_MM = 12  # resolves the color patterns


def generate_shape(rng: np.random.Generator) -> Mesh:
    """Generate a union of 1 to 6 scaled primitives, about 100 to 200 mm across, with plain or patterned colors."""
    is_machined, base_color = rng.random() < 0.5, _sample_color(rng)
    accent_probability = rng.choice([0, 0.4])
    primitives = MACHINED_PRIMITIVES if is_machined else MACHINED_PRIMITIVES + 2 * ORGANIC_PRIMITIVES
    parts = []
    for index in range(rng.integers(1, 7)):
        primitive = primitives[rng.integers(len(primitives))](rng)
        scales = rng.uniform(25, 55, 3) if index == 0 else rng.uniform(6, 45, 3)
        if is_machined and rng.random() < 0.7:
            scales[1] = scales[0]  # keeps a round section round
        if is_machined and rng.random() < 0.35:
            scales[2] *= rng.uniform(0.08, 0.4)  # a plate
        rotation = np.eye(3)[np.roll(range(3), rng.integers(3))] if is_machined else sample_rotation(rng)
        translation = rng.normal(0, 22, 3) * (rng.random(3) < (0.6 if is_machined else 1))
        vertices = Pose(rotation, translation).apply(primitive.vertices * scales)
        vertices, faces = subdivide_long_edges(vertices, np.array(primitive.faces), MAX_EDGE_LENGTH_MM)
        colors = np.tile(_sample_color(rng) if rng.random() < accent_probability else base_color, (len(vertices), 1))
        if rng.random() < accent_probability:
            waves = np.sin(vertices @ rng.normal(0, 0.08, (3, 4)) + rng.uniform(0, 7, 4)).sum(1)
            colors[waves > rng.uniform(0, 1.5)] = _sample_color(rng)
        parts.append(Mesh(vertices, faces, colors))
    return concatenate_meshes(parts)


def _sample_color(rng: np.random.Generator) -> np.ndarray:
    gray = rng.uniform(0.1, 0.95)
    return gray + np.clip(rng.uniform(-0.5, 1.5), 0, 1) * (rng.uniform(0.05, 0.95, 3) - gray)


def _make_rounded_box(rng: np.random.Generator) -> trimesh.Trimesh:
    """A superellipsoid, like a molded housing."""
    sphere, exponent = trimesh.creation.icosphere(3), rng.uniform(3, 14)
    vertices = np.sign(sphere.vertices) * np.abs(sphere.vertices) ** (2 / exponent)
    return trimesh.Trimesh(0.85 * vertices, sphere.faces, process=False)


def _make_turned_part(rng: np.random.Generator) -> trimesh.Trimesh:
    """A shaft with steps and tapers, with or without a bore."""
    step_count = rng.integers(2, 5)
    heights = np.concatenate([[-1], np.sort(rng.uniform(-1, 1, step_count - 1)).repeat(2), [1]])
    radii = rng.uniform(0.35, 1, step_count).repeat(2) * np.where(rng.random(2 * step_count) < 0.2, 0.8, 1)
    bore = rng.choice([0, 0.8 * radii.min()])
    profile = [(bore, -1), *zip(radii, heights, strict=True), (bore, 1), *[(bore, -1)] * bool(bore)]
    return trimesh.creation.revolve(profile, sections=32)


def _make_prism(rng: np.random.Generator) -> trimesh.Trimesh:
    """An extruded star-shaped profile: a gear, a cam or an irregular plate, with or without a bore."""
    section_count = 4 * int(rng.integers(2, 13))
    prism = trimesh.creation.annulus(rng.choice([0, rng.uniform(0.15, 0.45)]), 1, 2, sections=section_count)
    if rng.random() < 0.5:
        radii = np.resize(np.repeat([1, rng.uniform(0.6, 0.9)], 2), section_count)
    else:
        radii = rng.uniform(0.55, 1.1, section_count // 4).repeat(4)
    x, y, z = prism.vertices.T
    sections = np.round(np.arctan2(y, x) / (2 * np.pi) * section_count).astype(int) % section_count
    factor = np.where(np.hypot(x, y) > 0.99, radii[sections], 1)
    return trimesh.Trimesh(np.column_stack([factor * x, factor * y, z]), prism.faces, process=False)


def _make_blob(rng: np.random.Generator) -> trimesh.Trimesh:
    """A sphere with smooth bumps, like a toy."""
    sphere = trimesh.creation.icosphere(3)
    waves = np.sin(sphere.vertices @ rng.normal(0, 1.8, (3, 5)) + rng.uniform(0, 7, 5)).sum(1, keepdims=True)
    return trimesh.Trimesh(sphere.vertices * np.exp(0.13 * waves), sphere.faces, process=False)


# Each builds a primitive that spans about ±1.
MACHINED_PRIMITIVES: list[Callable[[np.random.Generator], trimesh.Trimesh]] = [
    lambda rng: trimesh.creation.box((1.6, 1.6, 1.6)),
    lambda rng: trimesh.creation.box(rng.uniform(1, 2, 3)),
    lambda rng: trimesh.creation.cylinder(1, 2, sections=rng.choice([6, 32, 32])),
    lambda rng: trimesh.creation.annulus(rng.uniform(0.4, 0.85), 1, 2),
    _make_rounded_box,
    _make_turned_part,
    _make_prism,
]
ORGANIC_PRIMITIVES: list[Callable[[np.random.Generator], trimesh.Trimesh]] = [
    lambda rng: trimesh.creation.icosphere(3),
    lambda rng: trimesh.creation.torus(0.8, rng.uniform(0.1, 0.35), 32, 12),
    _make_blob,
]


def make_demo_widget() -> Mesh:
    """Build the demo object, an asymmetric jig: a plate, a wall, a tube, a strut and a knob."""
    box, tilt = trimesh.creation.box, rotvec_to_matrix(np.array([0, -0.75, 0]))
    teal, orange, cream = (0.1, 0.5, 0.55), (0.92, 0.45, 0.1), (0.9, 0.86, 0.72)
    parts = [
        (box((110, 70, 14)), Pose(t=np.array([0, 0, -28])), teal),
        (box((14, 70, 56)), Pose(t=np.array([48, 0, 7])), teal),
        (trimesh.creation.annulus(11, 20, 44, sections=48), Pose(t=np.array([-30, 10, 1])), orange),
        (box((58, 10, 10)), Pose(tilt, np.array([22, -22, -3])), cream),
        (trimesh.creation.icosphere(3, 12), Pose(t=np.array([48, 20, 41])), orange),
    ]
    return concatenate_meshes(
        [Mesh(pose.apply(m.vertices), m.faces, np.tile(rgb, (len(m.vertices), 1))) for m, pose, rgb in parts]
    )


def generate_objects(count: int, seed: int, scale: float = 1.0) -> list[RigidObject]:
    """Generate `count` shapes, scaled by `scale`, as objects with negative ids."""
    shapes = [generate_shape(np.random.default_rng([seed, index])) for index in range(count)]
    return [
        RigidObject.from_mesh(-1 - i, f"shape {i}", replace(s, vertices=scale * s.vertices))
        for i, s in enumerate(shapes)
    ]


def generate_distractors(objects: list[RigidObject], count: int, seed: int) -> list[RigidObject]:
    """Generate `count` shapes of about the median diameter of `objects`."""
    return generate_objects(count, seed, float(np.median([obj.diameter for obj in objects])) / 155)
