# The pretrained model's second run, initialized from the first: docs/training.md has the commands.
seed: 1
sprites:
  shapes: 128
  poses: {up: z}
split: {folder: datasets/scenes/train, share: 0.4, hold: true}
translator:
  schedule: {samples: 0}
pose: {samples: 275004, rate: 9.0e-4}
fusion: {samples: 13440}
detector:
  schedule: {samples: 68360, batch: 8, rate: 7.0e-4}
refiner:
  schedule: {samples: 1006176, batch: 32, rate: 8.0e-4}
  hold_out: [cat]
  split_share: 0.3
export:
  dataset_meshes: false
  scan_offset: -0.15
  spare_scores: [0.2, 0.7]  # this detector scores higher than a briefly trained one
