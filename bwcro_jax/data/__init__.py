"""File readers and feature encodings. They return NumPy arrays and do not use JAX."""
