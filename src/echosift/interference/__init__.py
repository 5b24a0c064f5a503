"""Interference: seeing it in maps, learning from an operator, and removing it from I/Q."""
