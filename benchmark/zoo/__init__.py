"""Models as people really export them, checked and timed against ONNX Runtime. See README.md."""
