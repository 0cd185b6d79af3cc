"""Files in and out, as plain arrays."""

__all__ = []
