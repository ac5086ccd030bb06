"""Random synthetic data: poses, scenes, shapes, backgrounds and augmentation."""
