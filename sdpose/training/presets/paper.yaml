# The published sizes. They need a GPU: two cores would train about one crop a second.
init: imagenet
sprites: {size: 256, views: 2000}
net: {size: 256, bins: 64, width: 192}
translator:
  schedule: {samples: 300000, batch: 32}
pose: {samples: 1000000, batch: 64}
fusion: {samples: 300000, batch: 16}
detector:
  config: r50_fpn
  window: 480
  schedule: {samples: 400000, batch: 16, rate: 5.0e-4}
export: {int8: false}
