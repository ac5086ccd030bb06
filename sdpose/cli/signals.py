"""Termination by SIGINT, SIGTERM or SIGHUP, deferred while output files would be left inconsistent."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class SignalInterrupt(KeyboardInterrupt):
    """The process received the signal `signal_number`."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class StopSignals:
    """Converts the first of `STOP_SIGNALS` to `SignalInterrupt`. Further signals do not interrupt the cleanup."""

    def __init__(self) -> None:
        self._signal_number: int | None = None
        self._is_interruptible = True

    @contextmanager
    def install_handlers(self) -> Iterator[None]:
        """Handle the signals in the block, except those that the process ignores, as under `nohup`."""
        with ExitStack() as stack:
            for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []:
                if signal.getsignal(number) != signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, self._handle_signal))
            try:
                yield
            finally:  # native code may swallow or replace the exception, and a lost terminal raises OSError
                if self._signal_number is not None:
                    raise SignalInterrupt(self._signal_number)

    @contextmanager
    def set_interruptible(self, is_interruptible: bool) -> Iterator[None]:
        """Allow or defer the interrupt in the block. A deferred one is raised as soon as it is allowed."""
        was_interruptible, self._is_interruptible = self._is_interruptible, is_interruptible
        try:
            self._raise_if_pending()
            yield
        finally:
            self._is_interruptible = was_interruptible
        self._raise_if_pending()

    def _handle_signal(self, number: int, _frame: object) -> None:
        self._signal_number = self._signal_number or number
        self._raise_if_pending()

    def _raise_if_pending(self) -> None:
        if self._signal_number is not None and self._is_interruptible:
            self._is_interruptible = False
            raise SignalInterrupt(self._signal_number)
