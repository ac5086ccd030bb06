"""Poses, cameras, meshes and pose solvers. Conventions: millimeters, OpenCV axes, integer pixel centers."""
