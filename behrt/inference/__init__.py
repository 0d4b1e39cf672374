"""The scorer, inference engines, the ONNX session and the precision check."""
