"""What studies know of the gap, from plain runs, from deep tails and from exact answers."""
