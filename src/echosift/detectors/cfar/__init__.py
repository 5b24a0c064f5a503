"""Constant false-alarm rate tests: windows, kernels, exact threshold factors, the detector."""
