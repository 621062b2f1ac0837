"""The dense product, and the narrower loops that a processor without AVX-512 takes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import njit

from qrc_circuits.backends.kernel.products import UNSHARED, multiply


@njit
def product(state, strips, width, out):
    multiply(state, (width, np.int64(1)), strips, (width, width), out, UNSHARED)


@pytest.mark.parametrize(("rows", "width"), [(1, 16), (16, 16), (11, 64), (256, 256), (17, 1024)])
def test_the_product_in_strips_equals_numpys(rows, width):
    rng = np.random.default_rng([rows, width])
    state, matrix = rng.normal(size=(rows, width)), rng.normal(size=(width, width))
    out = np.full((rows + 1, width), np.nan)
    product(state.ravel(), np.ravel(np.hsplit(matrix, width // 16)), width, out[:-1].ravel())
    np.testing.assert_allclose(out[:-1], state @ matrix, atol=1e-12, rtol=0)
    assert np.isnan(out[-1]).all()


WITHOUT_AVX512 = """
import test_exact
from qrc_circuits.backends.kernel.simd import AVX512

assert not AVX512
for name in test_exact.REFERENCE["cases"]:
    test_exact.test_stored_reference(name)
test_exact.test_long_stiff_and_large_steps_against_qutip(3, "residual", 10, 0.1)
test_exact.test_stepping_several_states_at_once_equals_stepping_each("damping")
"""


def test_a_processor_without_avx512_gives_the_same_features():
    path = [str(Path(__file__).parent), *sys.path]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(path)}
    environment.pop("NUMBA_CPU_FEATURES", None)
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_AVX512], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
