# A video in which the camera orbits one object and two distractors.
poses: {up: z, toppled: 0.0, elevation: [35, 45], roll: 10, distance: [4.5, 5.5]}
objects: [3, 3]
clutter: 1.0
orbit: 1.5
