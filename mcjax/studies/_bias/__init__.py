"""The study `bias`."""
