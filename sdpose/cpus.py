"""The number of CPUs that this process may use, which sizes every thread pool."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import cv2


def count_usable_cpus() -> int:
    """Return the minimum of the affinity mask's size, the cgroup CPU quota (rounded up) and `$OMP_NUM_THREADS`."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    requested_count = int(requested) if requested.isdecimal() else 0
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_quota(), requested_count or math.inf))


def limit_opencv_threads() -> None:
    """Lower OpenCV's process-wide thread count to `count_usable_cpus()`. A lower count is kept."""
    if cv2.getNumThreads() > (cpu_count := count_usable_cpus()):
        cv2.setNumThreads(cpu_count)


@cache
def read_cpu_quota(root: Path = Path("/")) -> float:
    """Return the lowest quota, in CPUs, of this process's cgroup and its ancestors; infinity if there is none.

    `root` is the directory that contains `proc` and `sys`.
    """
    quotas = [math.inf]
    for directory in _iterate_cgroup_directories(root):
        for names in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):  # cgroup v2, v1
            with suppress(OSError, ValueError):  # no quota is "max" in v2, and -1 in v1
                quota_us, period_us = (int(field) for name in names for field in (directory / name).read_text().split())
                quotas.append(quota_us / period_us)
    return min(quota for quota in quotas if quota > 0)


def _iterate_cgroup_directories(root: Path) -> Iterator[Path]:
    with suppress(OSError):  # only Linux has cgroups
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                cgroup = PurePosixPath(name.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / path for path in (cgroup, *cgroup.parents))
