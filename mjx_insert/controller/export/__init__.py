"""A trained controller for other runtimes: C source and an ONNX model."""
