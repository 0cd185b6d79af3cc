"""The study `mixing_scaling`."""
