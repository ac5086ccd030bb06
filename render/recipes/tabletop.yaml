# Upright objects viewed from the upper hemisphere, as in LineMOD.
poses: {up: z, toppled: 0.0, elevation: [15, 90], roll: 45, distance: [4, 8]}
