"""Reading and writing recordings and results."""
