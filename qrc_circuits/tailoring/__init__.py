"""Fitting the numbers of reservoirs to a task, under the noise that they will be read with."""
