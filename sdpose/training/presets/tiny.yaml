# A few steps of every stage, as a smoke test. The resulting model is not usable.
sprites: {views: 10, shapes: 2, size: 64}
net: {size: 64}
translator:
  schedule: {samples: 8, batch: 4}
pose: {samples: 27, batch: 9}
fusion: {samples: 4, batch: 2}
detector:
  window: 128
  schedule: {samples: 4, batch: 2}
refiner:
  schedule: {samples: 8, batch: 4}
export: {check_pictures: 2}
descriptor:
  schedule: {samples: 12, batch: 6}
retrieval: {subdivisions: 1}
