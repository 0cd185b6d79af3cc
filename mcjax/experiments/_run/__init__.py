"""Computing a batch in chunks, storing them, and reading them back."""
