"""Sweeps, the paper's figures, and plots."""
