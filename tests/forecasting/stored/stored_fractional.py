"""A forecaster on the twin of a device with fractional gates, and what it gave when it was saved.

Version 0.2.0 wrote them, by running this file. Never write them again with a later version.
"""

import json
import runpy
from pathlib import Path

import qrc_circuits as qrc

FOLDER = Path(__file__).parent

if __name__ == "__main__":
    cases = runpy.run_path(FOLDER / "stored_cases_v2.py")
    twin = qrc.FusedBackend(1, device="fake_fractional")
    fitted = qrc.ReservoirForecaster(
        n_qubits=2, n_reservoirs=1, memory="none", linear=False, backend=twin, random_state=0
    )
    fitted.fit(cases["data_of"]("fractional")[0][: -cases["N_NEW"]])
    fitted.save(FOLDER / "fractional-v2.npz")
    expected = {"fractional": cases["answers"](fitted, "fractional")}
    (FOLDER / "expected-fractional-v2.json").write_text(json.dumps(expected) + "\n")
