"""Keeping to IBM's limit on how fast jobs are submitted."""

import logging
import time
from collections import deque

from qiskit_ibm_runtime.api.exceptions import RequestsApiError

JOBS_PER_PERIOD = 5
PERIOD_SECONDS = 61.0
"""IBM takes five jobs a minute from a user. The extra second allows for the network."""

logger = logging.getLogger(__name__)


class Pace:
    """Spaces out one sender's requests. It cannot see those of other processes."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=JOBS_PER_PERIOD)

    def wait_for_turn(self) -> None:
        """Sleep until another request is allowed."""
        if len(self._times) == JOBS_PER_PERIOD:
            pause(self._times[0] + PERIOD_SECONDS - time.monotonic())

    def count_request(self) -> None:
        """Note a request that has just been answered."""
        self._times.append(time.monotonic())


def was_too_soon(error: BaseException) -> bool:
    """Whether IBM answered 429. The client wraps that answer in an error of its own."""
    causes = (error, error.__context__)
    return any(isinstance(cause, RequestsApiError) and cause.status_code == 429 for cause in causes)


def pause(seconds: float = PERIOD_SECONDS) -> None:
    """Sleep, by default for a whole period, and tell the user why."""
    if seconds > 0:
        logger.warning("IBM takes %d jobs a minute. Waiting %.0f s.", JOBS_PER_PERIOD, seconds)
        time.sleep(seconds)
