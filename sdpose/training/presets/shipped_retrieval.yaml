# The pretrained retrieval model: docs/retrieval.md has the whole command.
init: imagenet
sprites:
  poses: {up: z}
split: {share: 0.7}
translator:
  schedule: {samples: 320000}
  adversarial: false  # no worse, and faster
descriptor:
  schedule: {samples: 100000}
  translations: 0.6
detector:
  schedule: {samples: 0}  # uses the pretrained SD-Pose model's detector
export:
  dataset_meshes: false  # LineMOD's meshes may not be redistributed
  scan_offset: -0.15
