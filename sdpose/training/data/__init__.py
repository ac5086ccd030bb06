"""Sources of training batches: composited views and BOP splits."""
