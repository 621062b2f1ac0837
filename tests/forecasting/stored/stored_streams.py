"""Forecasters on a stream's twin, and what they gave when they were saved.

There are enough pairs for some to lie side by side, and the chain needs routing.

Version 0.2.0 wrote them, by running this file. Never write them again with a later version.
"""

import json
import runpy
from pathlib import Path

import qrc_circuits as qrc

FOLDER = Path(__file__).parent
DEVICES = {"streamed-pairs": "fake_kingston", "streamed-chain": "fake_guadalupe"}
CASES = {
    "streamed-pairs": {"n_reservoirs": 12},
    "streamed-chain": {"n_reservoirs": 1, "n_qubits": 4, "graph": "chain", "observables": ["IXXI"]},
}

if __name__ == "__main__":
    cases, expected = runpy.run_path(FOLDER / "stored_cases_v2.py"), {}
    for case, own in CASES.items():
        twin = qrc.FusedBackend(1, device=DEVICES[case], protocol="stream")
        fitted = qrc.ReservoirForecaster.from_preset(
            "stream", linear=False, horizon=1, backend=twin, random_state=0, **own
        )
        fitted.fit(cases["data_of"](case)[0][-60 : -cases["N_NEW"]])
        fitted.save(FOLDER / f"{case}-v2.npz")
        expected[case] = cases["answers"](fitted, case)
    (FOLDER / "expected-streams-v2.json").write_text(json.dumps(expected) + "\n")
