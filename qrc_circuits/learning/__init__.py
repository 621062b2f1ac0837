"""Estimators, readouts, presets, baselines and saved models."""
