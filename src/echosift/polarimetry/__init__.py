"""Polarimetric matrices and their decompositions."""
