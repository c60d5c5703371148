"""ONNX files, which ONNX Runtime runs."""
