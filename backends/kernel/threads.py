"""How many threads a simulation may use."""

from threadpoolctl import threadpool_info


def allowed_threads() -> int:
    """As many as BLAS may use, so that a worker that is limited to one stays at one."""
    from joblib import cpu_count

    allowed = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    # Aer brings a BLAS of its own that always has one thread, so the largest counts.
    return int(min(cpu_count(), max(allowed, default=cpu_count())))
