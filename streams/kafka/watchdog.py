"""Ends a process that hangs, so that the worker starts it afresh."""

import faulthandler
import time

_REARM_S = 1.0  # arming starts a thread, which is too dear for every record


class Watchdog:
    """One for each process. Unfed for `limit_s`, it prints every thread's stack and exits with status 1.

    The timer runs outside the interpreter, so it fires even while a compiled loop holds the GIL.
    """

    def __init__(self, limit_s: float) -> None:
        self._limit_s, self._rearm_at = limit_s, 0.0

    def feed(self) -> None:
        if (now := time.monotonic()) >= self._rearm_at:
            faulthandler.dump_traceback_later(self._limit_s + _REARM_S, exit=True)
            self._rearm_at = now + _REARM_S
