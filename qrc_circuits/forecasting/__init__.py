"""The parts of ``ReservoirForecaster``. Its baselines go through the same parts."""
