"""Detectors that adapt to the clutter without training: `auto`, `amf` and `anmf`."""
