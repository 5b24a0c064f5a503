"""The chain over a recording, block by block."""
