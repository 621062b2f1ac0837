"""Markovian and non-Markovian quantum reservoir computing as Qiskit circuits.

The names, which ``__init__.pyi`` lists, load on first use. So importing the package does not
import Qiskit or scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
