"""The `sdpose` command.

Each command is a module with `add_arguments(parser)` and `run(args)`. It imports its dependencies inside `run`, so
that `--help` starts quickly.
"""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from sdpose.cli.output import escape_control_characters
from sdpose.errors import InputError

COMMANDS = {
    name: import_module(f"sdpose.cli.{name}")
    for name in ("infer", "train", "evaluate", "render", "download", "benchmark", "demo")
}
TRAINING_LIBRARIES = {
    "detectron2",
    "filelock",
    "joblib",
    "kornia",
    "omegaconf",
    "onnx",
    "pyrender",
    "safetensors",
    "timm",
    "torch",
    "torchvision",
}

log = logging.getLogger("sdpose")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return its exit status, which is 2 for invalid input."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = build_main_parser().parse_args(arguments[:1]).command
    args = build_command_parser(command).parse_intermixed_args(arguments[1:])

    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    try:
        return COMMANDS[command].run(args) or 0
    except BrokenPipeError:  # as in `sdpose infer ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        log.error(f"error: {escape_control_characters(error)}")
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package == "mitsuba":
            log.error("error: path tracing requires Mitsuba; run `pip install mitsuba`")
        elif package in TRAINING_LIBRARIES:
            log.error(
                f"error: {command} requires {package}; run `make env` in a checkout, "
                "which installs it with detectron2 and PyTorch"
            )
        else:
            raise
    except KeyboardInterrupt as interrupt:
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    return 2


def build_main_parser() -> argparse.ArgumentParser:
    """Return the parser of the first argument, which selects the command."""
    summaries = [f"  {name:10} {(module.__doc__ or '').splitlines()[0]}" for name, module in COMMANDS.items()]
    parser = _create_parser("sdpose", "6D pose estimation of rigid objects, trained from their meshes.")
    parser.epilog = "\n".join(["commands:", *summaries])
    parser.add_argument(
        "command", choices=COMMANDS, metavar="COMMAND", help="listed below; `sdpose COMMAND --help` shows its options"
    )
    return parser


def build_command_parser(command: str) -> argparse.ArgumentParser:
    """Return the parser of `command`, a key of `COMMANDS`."""
    parser = _create_parser(f"sdpose {command}", COMMANDS[command].__doc__)
    COMMANDS[command].add_arguments(parser)
    return parser


def _create_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program, description=description, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    return parser


class _VersionAction(argparse.Action):
    """Reads the package metadata only on request, since importing `importlib.metadata` slows every start-up."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"sdpose {version('sdpose')}")
        parser.exit()
