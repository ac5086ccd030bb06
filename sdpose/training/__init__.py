"""Training: from meshes to a model directory."""
