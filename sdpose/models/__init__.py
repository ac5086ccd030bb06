"""The PyTorch networks. Module attribute names are stored in weight files, so never rename one."""
