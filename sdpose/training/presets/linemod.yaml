# All 13 LineMOD objects, sized for one GPU: docs/training.md has the command.
seed: 2
sprites:
  views: 2400
  shapes: 384
  poses: {up: z, toppled: 0.15}
split: {scenes: 8000, share: 0.3, hold: true}
translator:
  schedule: {samples: 200000, batch: 256}
pose: {samples: 2000000, batch: 288, rate: 1.8e-3}
fusion: {samples: 400000, batch: 64, rate: 9.0e-4}
detector:
  schedule: {samples: 1000000, batch: 96, rate: 1.3e-3}
refiner:
  schedule: {samples: 4000000, batch: 384, rate: 1.3e-3}
  hold_out: [cat]  # measures the refiner on a real object that it was not trained on
  split_share: 0.25
export:
  dataset_meshes: false  # LineMOD's meshes may not be redistributed
  scan_offset: -0.15  # chosen on LineMOD's real training images of the ape and the cat
