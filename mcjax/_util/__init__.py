"""Helpers that every layer may use: checks, errors, and small tools for JAX and its keys."""
