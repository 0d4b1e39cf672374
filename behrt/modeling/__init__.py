"""The encoder, discrete-time hazards and their calibration."""
