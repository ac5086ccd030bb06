"""Runs a training job: prepares data, trains the stages, exports and validates. Completed steps are skipped."""

import logging
import shutil
from collections.abc import Collection
from dataclasses import replace
from itertools import product
from time import monotonic

from sdpose.data.model_directory import ModelDirectory
from sdpose.errors import InputError
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.training.checkpoint import Progress
from sdpose.training.data.sources import Sources
from sdpose.training.device import describe_hardware, set_up_device
from sdpose.training.distributed import get_rank, run_rank_zero_first
from sdpose.training.export import describe_training, write_model_directory
from sdpose.training.loop import train_stage
from sdpose.training.methods.retrieval import RetrievalNetworks
from sdpose.training.methods.sdpose import SdPoseNetworks
from sdpose.training.run_directory import TrainingRun
from sdpose.training.samples import write_sample_images
from sdpose.training.self_training import write_pseudo_labels
from sdpose.training.validation import validate_model

STAGE_DEPENDENCIES = {"descriptor": ("translator",), "pose": ("translator",), "fusion": ("translator", "pose")}

log = logging.getLogger(__name__)


def run_training(run: TrainingRun, stages: Collection[str], start_time: float) -> None:
    """Train, export and validate the model of `run`.

    If `stages` is not empty, train only these and their dependencies, and export nothing. `start_time` is the
    `time.monotonic()` value from which `run.minutes` counts.
    """
    config = run.config
    device = set_up_device()
    stage_names = select_stages(list(config.schedules), stages)
    backgrounds = Backgrounds(run.backgrounds, config.seed)
    networks = (RetrievalNetworks if config.method == "retrieval" else SdPoseNetworks).from_run(run)
    parent = None if config.init == "imagenet" else ModelDirectory.open(config.init_directory, config.method)
    with run_rank_zero_first():
        run.initialize_directory()
    log.info(f"{run.format_summary()}\nHardware: {describe_hardware(device)}")

    if not _is_exported(run):
        if run.unlabeled is not None:
            with run_rank_zero_first():
                split_directory = write_pseudo_labels(run, run.unlabeled)
            config = replace(config, split=replace(config.split, folder=str(split_directory)))
        sources = Sources(
            config, run.objects, run.distractors, run.view_cache_config, run.view_cache_directory, backgrounds, device
        )
        with run_rank_zero_first():
            if config.schedules:
                path = run.output_directory / "samples.png"
                write_sample_images(path, run.objects, config.sprites.poses, sources.mixed)
            elapsed_seconds = monotonic() - start_time
            phases = [run.load_stage_seconds(phase, elapsed_seconds) for phase in range(len(run.read_phase_minutes()))]
        progress: dict[str, list[Progress]] = {name: [] for name in stage_names}
        for (phase, seconds), name in product(enumerate(phases), stage_names):
            with run.lock_stage(name):
                path = run.get_checkpoint_path(name, phase)
                for temporary_path in run.work_directory.glob(f".*.{path.name}"):  # from a killed process
                    temporary_path.unlink(missing_ok=True)
                stage = networks.make_stage(name, run, sources)
                progress[name] += [train_stage(stage, path, config.schedules[name], seconds[name], config.seed, device)]
        if stages or get_rank() > 0:
            return
        log.info("Exporting")
        history = describe_training(run, sources, progress) | {"earlier": parent.runs if parent else []}
        description = networks.describe_networks(run)
        if run.unlabeled and parent and "inference" in parent.networks:  # fine-tuning changes the networks little
            description["inference"] = parent.networks["inference"]
        write_model_directory(run, description, networks.export_files(run, sources), history)
        shutil.rmtree(run.view_cache_directory, ignore_errors=True)
    if config.export.check_pictures and get_rank() == 0:
        validate_model(run, backgrounds)


def _is_exported(run: TrainingRun) -> bool:
    """Whether the output directory has a model that includes every phase."""
    if not (run.output_directory / "model.json").exists():
        return False
    return ModelDirectory.open(run.output_directory).training.get("phase_count", 1) == len(run.read_phase_minutes())


def select_stages(available: list[str], requested: Collection[str]) -> list[str]:
    """Return the `requested` stages and their dependencies in the order of `available`; all if none is requested."""
    if unknown := set(requested) - set(available):
        raise InputError(f"there is no stage {min(unknown)} in this run; choose from {', '.join(available)}")
    required = set(requested).union(*(STAGE_DEPENDENCIES.get(name, ()) for name in requested))
    return [name for name in available if name in required or not requested]
