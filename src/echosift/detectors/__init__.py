"""Detectors: one interface, one registry, one way from threshold crossings to targets."""
