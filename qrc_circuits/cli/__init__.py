"""The ``qrc`` command: argument parsing and printing only."""
