import math
import os

import cv2
import pytest

from sdpose import cpus


@pytest.mark.parametrize(
    ("affinity_count", "quota", "omp_num_threads", "expected"),
    [
        (64, math.inf, "", 64),
        (2, math.inf, "8", 2),
        (64, 2.5, "", 3),
        (64, 0.1, "", 1),
        (64, 8, "4,2", 4),
        (4, math.inf, "0", 4),
        (4, math.inf, "auto", 4),
    ],
)
def test_usable_cpu_count_is_lowest_limit(affinity_count, quota, omp_num_threads, expected, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: affinity_count)
    monkeypatch.setattr(cpus, "read_cpu_quota", lambda: quota)
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    assert cpus.count_usable_cpus() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        ("0::/pod/app", {"other/cpu.max": "100000 100000"}, math.inf),
        (
            "3:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_cpu_quota_is_read_from_own_cgroup_and_ancestors(membership, files, expected, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpus.read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("thread_count", "expected"), [(8, 3), (2, 2)])
def test_opencv_thread_count_is_lowered_but_never_raised(thread_count, expected, monkeypatch):
    monkeypatch.setattr(cpus, "count_usable_cpus", lambda: 3)
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(thread_count)
    try:
        cpus.limit_opencv_threads()
        assert cv2.getNumThreads() == expected
    finally:
        cv2.setNumThreads(original_count)
