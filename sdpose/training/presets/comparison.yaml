# With --method retrieval: the short run that docs/results.md varies for the second paper's comparisons.
init: imagenet
sprites:
  poses: {up: z}
split: {share: 1}
translator:
  schedule: {samples: 20000}
descriptor:
  schedule: {samples: 30000}
detector:
  schedule: {samples: 0}
export: {check_pictures: 0}
