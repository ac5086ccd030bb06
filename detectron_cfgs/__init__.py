"""Mask R-CNN configurations, installed as `sdpose.detectron_cfgs`."""
