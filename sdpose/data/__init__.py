"""Domain file formats: cameras, meshes, objects, BOP datasets and model directories."""
