"""The experiment file: its keys, its sweeps and its inputs, and the plans that they make."""
