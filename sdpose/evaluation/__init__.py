"""Evaluation of estimated poses against ground truth, with the LineMOD and BOP metrics."""
