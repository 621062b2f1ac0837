"""What the tests of sweeps share."""

import pytest
from matplotlib.figure import Figure


@pytest.fixture
def figures(monkeypatch):
    """The figures that reports draw. They are kept, and not rendered."""
    drawn = {}
    monkeypatch.setattr(Figure, "savefig", lambda canvas, *_, **__: drawn.setdefault(canvas))
    return drawn
