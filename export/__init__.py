"""A saved model in other runtimes: ONNX, a web page, ExecuTorch."""
