# What --unlabeled changes in the defaults. The networks are already trained, so the rates are lower.
sprites: {views: 600}
split: {share: 0.6, hold: true}
translator:
  schedule: {samples: 0}
pose: {samples: 40000, rate: 9.0e-4, share: 0.55}
fusion: {samples: 2000, share: 0.15}
detector:
  schedule: {samples: 8000, rate: 5.0e-4, share: 0.3}
  extra_minutes: 0
