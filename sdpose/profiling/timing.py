"""Measures the latency of function calls, and the time and memory of commands."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence

# A child process inherits its parent's peak RSS, so a small intermediate process launches and measures the command.
LAUNCHER_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
MAXRSS_UNITS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


def measure_latency_ms(function: Callable[..., object], *arguments: object) -> float:
    """Return the time of one call `function(*arguments)`, in milliseconds."""
    time.sleep(0.25)  # OpenMP threads spin for 0.2 s after the previous call
    start_time = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - start_time)


def measure_mean_latency_ms(function: Callable[..., object], argument_tuples: Sequence[tuple]) -> float:
    """Return the mean time of `function` over `argument_tuples` in milliseconds, after one warm-up call."""
    function(*argument_tuples[0])
    start_time = time.perf_counter()
    for arguments in argument_tuples:
        function(*arguments)
    return 1000 * (time.perf_counter() - start_time) / len(argument_tuples)


def profile_command(*arguments: object) -> tuple[float, float]:
    """Run `sdpose *arguments` in a new process. Return its wall-clock time in seconds and its peak RSS in MB."""
    command = [sys.executable, "-c", LAUNCHER_SCRIPT, sys.executable, "-m", "sdpose", *map(str, arguments)]
    start_time = time.perf_counter()
    max_rss = int(subprocess.run(command, check=True, capture_output=True).stdout)
    return time.perf_counter() - start_time, max_rss / MAXRSS_UNITS_PER_MB
