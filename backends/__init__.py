"""Ways to run a model. This folder installs as ``qrc_circuits.backends``."""
