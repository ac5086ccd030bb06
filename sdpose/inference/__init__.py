"""Inference stages on the exported networks, with NumPy and ONNX Runtime and without PyTorch."""
