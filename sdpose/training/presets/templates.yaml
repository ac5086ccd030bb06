# With --method retrieval: render the meshes' templates for the networks of --init, and train nothing.
translator:
  schedule: {samples: 0}
descriptor:
  schedule: {samples: 0}
detector:
  schedule: {samples: 0}
