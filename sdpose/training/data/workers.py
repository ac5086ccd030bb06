"""Running data preparation in worker processes."""

import os
from collections.abc import Callable, Sequence

import cv2
import joblib
import torch
from tqdm import tqdm

MAX_WORKER_COUNT = 16
WORKER_IDLE_TIMEOUT_SECONDS = 10


def run_in_workers(tasks: Sequence[Callable[[], object]], title: str) -> None:
    """Run the picklable `tasks` in one single-threaded process per core. `title` labels the progress bar."""
    if not tasks:
        return
    # Unlike multiprocessing, joblib does not import the caller's script again in each worker.
    with joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=WORKER_IDLE_TIMEOUT_SECONDS):
        worker_count = min(len(tasks), torch.get_num_threads(), MAX_WORKER_COUNT)
        pool = joblib.Parallel(worker_count, return_as="generator_unordered", initializer=_limit_worker_threads)
        list(tqdm(pool(joblib.delayed(task)() for task in tasks), title, len(tasks), unit="file"))


def _limit_worker_threads() -> None:
    os.environ["LP_NUM_THREADS"] = "0"  # Mesa's software rasterizer
    cv2.setNumThreads(1)
