"""The facts of ONNX Runtime."""
