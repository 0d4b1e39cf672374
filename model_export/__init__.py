"""The export of a checkpoint as a verified ONNX bundle."""
