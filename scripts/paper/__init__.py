"""The layout of the figures and of the claims page."""
