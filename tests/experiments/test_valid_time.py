import numpy as np

import qrc_circuits as qrc


def test_the_valid_time_ends_where_the_closed_loop_first_errs(tmp_path):
    settings = {"washout": 100, "train": 300, "horizon": 80, "starts": 2, "backend": "exact"}
    study = {"preset": "small", "realizations": 1}

    def rows(task, **more):
        return qrc.run_sweep(study | {"task": task, "settings": settings | more}, tmp_path, jobs=1)

    loops = rows("mackey-glass")
    series = qrc.mackey_glass(581)
    spread = series[:400].std() / np.ptp(series)
    errors = np.abs(np.vstack(loops["forecast"]) - np.vstack(loops["truth"]))
    expected = [np.append(own > 0.4 * spread, True).argmax() for own in errors]
    assert rows("valid-time", series="mackey-glass")["valid_steps"].tolist() == expected
    assert rows("valid-time")["valid_steps"].between(2, 79).all()
