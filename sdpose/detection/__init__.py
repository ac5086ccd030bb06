"""Mask R-CNN: the only importer of detectron2."""
