"""Finds the top-level ``backends/`` folder when the package is imported from a checkout.

An installed copy has a real ``qrc_circuits/backends/`` package, which Python prefers to this file.
"""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parent.parent / "backends")]
