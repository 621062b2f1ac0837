"""The sweeps in ``rows-v2-noisy.jsonl``: a user's own code, with shots or a tolerance.

Run with release 0.2.0, this script wrote that file. Never write it again with a later release.
"""

import runpy
import shutil
import tempfile
from pathlib import Path

from qrc_circuits import run_sweep

_OTHERS = runpy.run_path(str(Path(__file__).with_name("make_rows_v2.py")))
sweep, drawn = _OTHERS["sweep"], _OTHERS["drawn"]
TASK = _OTHERS["WITH_OWN_CODE"]["own task"]["task"]

SWEEPS = {
    "own task": sweep(TASK, shots=200, realizations=3),
    "model function": sweep(model=drawn, rate=0.3, backend="fused", shots=200, realizations=3),
    "by tolerance": sweep(TASK, backend="fused", realizations=3),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for description in SWEEPS.values():
            run_sweep(description, folder, jobs=1)
        shutil.copy(Path(folder) / "rows.jsonl", Path(__file__).with_name("rows-v2-noisy.jsonl"))
