"""Running many copies of a Process."""
