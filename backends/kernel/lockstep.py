"""Running several functions so that their requests can be served in batches."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from threading import Condition, local
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_THREAD = local()


def current_lockstep() -> "Lockstep | None":
    """The lockstep that this thread takes part in, if any."""
    return getattr(_THREAD, "lockstep", None)


class Lockstep:
    """Each function runs until it asks for something. Then all are answered at once.

    Each has a thread, so that it can be written as if it were alone, but only one runs at a time.
    So none may ask while it holds a lock that another needs. ``serve`` turns a list of
    requests into their answers.
    """

    def __init__(self, serve: Callable[[list[Any]], Sequence[Any]]) -> None:
        self._serve, self._running = serve, Condition()
        self._waiting: list[tuple[Any, Future[Any]]] = []
        self._unfinished, self._abandoned = 0, False

    def run(self, functions: Sequence[Callable[[], _Result]]) -> list[_Result]:
        """Call the functions, and return their results."""
        self._unfinished = len(functions)
        with ThreadPoolExecutor(len(functions)) as pool:
            try:
                return list(pool.map(self._take_part, functions))
            finally:  # Ctrl-C reaches only the main thread, which waits for the rest.
                self._abandoned = True

    def ask(self, request: Any) -> Any:
        """Wait until every other function has asked or finished, and return the answer."""
        if self._abandoned:
            raise CancelledError
        answer: Future[Any] = Future()
        self._waiting.append((request, answer))
        self._answer_if_all_wait()
        self._running.wait_for(answer.done)
        return answer.result()

    def _take_part(self, function: Callable[[], _Result]) -> _Result:
        _THREAD.lockstep = self
        with self._running:
            try:
                if self._abandoned:
                    raise CancelledError
                return function()
            finally:
                self._unfinished -= 1
                self._answer_if_all_wait()

    def _answer_if_all_wait(self) -> None:
        if not self._waiting or (len(self._waiting) < self._unfinished and not self._abandoned):
            return
        requests, answers = zip(*self._waiting, strict=True)
        self._waiting = []
        try:
            for answer, result in zip(answers, self._serve(list(requests)), strict=True):
                answer.set_result(result)
        except Exception as error:
            for answer in answers:
                answer.set_exception(error)
        self._running.notify_all()
