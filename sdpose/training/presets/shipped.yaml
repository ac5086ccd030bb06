# The pretrained model's first run: docs/training.md has the commands.
init: imagenet
sprites:
  poses: {up: z}
translator:
  schedule: {samples: 56496}
pose: {samples: 254700}
fusion: {samples: 7200}
detector:
  schedule: {samples: 55760}
refiner:
  schedule: {samples: 264352}
  hold_out: [cat]  # measures the refiner on a real object that it was not trained on
export:
  dataset_meshes: false  # LineMOD's meshes may not be redistributed
  scan_offset: -0.15  # chosen on LineMOD's real training images of the ape and the cat
