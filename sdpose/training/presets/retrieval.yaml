# The defaults of --method retrieval. Any other preset overrides them.
method: retrieval
sprites: {views: 600}
translator:
  schedule: {samples: 150000, batch: 32, share: 0.5}
