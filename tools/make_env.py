"""Create the environment that environment.yml describes, without conda. `make env` runs this."""

import asyncio
import subprocess
import sys
from pathlib import Path

import rattler
import yaml
from rattler.exceptions import SolverError

CUDA_PACKAGES = ["pytorch * cuda*", "torchvision * cuda*"]
PCI_DEVICE_DIRECTORY = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR_ID = "0x10de"
DISPLAY_CONTROLLER_CLASS = "0x03"


async def create_environment(prefix: Path) -> None:
    """Install the conda packages and then the pip packages of environment.yml into the directory `prefix`."""
    specification = yaml.safe_load(Path("environment.yml").read_text())
    *packages, pip_section = specification["dependencies"]
    records = await solve_packages(specification["channels"], packages)
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())
    subprocess.run([prefix / "bin" / "python", "-m", "pip", "install", "--quiet", *pip_section["pip"]], check=True)


async def solve_packages(channels: list[str], packages: list[str]) -> list[rattler.RepoDataRecord]:
    """Select builds of `packages`: CUDA builds if the host has an NVIDIA GPU, else CPU builds and the reason."""
    # The overrides include CONDA_OVERRIDE_CUDA, for a build host that has no GPU.
    host = [item.into_generic() for item in rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())]
    cuda_version = next((item.version for item in host if item.name.normalized == "__cuda"), None)
    if cuda_version is not None:
        try:
            records = await rattler.solve(channels, packages + CUDA_PACKAGES, virtual_packages=host)
        except SolverError as error:
            print(error)
            print(f"Installing CPU builds: as listed above, no CUDA build of PyTorch solves for CUDA {cuda_version}.")
        else:
            print(f"Installing CUDA builds, for a driver that supports CUDA {cuda_version}.")
            return records
    elif has_nvidia_gpu():
        print("Installing CPU builds: the NVIDIA GPU has no working CUDA driver. Install it, delete .venv and repeat.")
    return await rattler.solve(channels, packages, virtual_packages=host)


def has_nvidia_gpu() -> bool:
    """Return whether an NVIDIA display controller is on the PCI bus, with or without a driver."""
    return any(
        (device / "vendor").read_text().startswith(NVIDIA_VENDOR_ID)
        and (device / "class").read_text().startswith(DISPLAY_CONTROLLER_CLASS)
        for device in PCI_DEVICE_DIRECTORY.glob("*")
    )


if __name__ == "__main__":
    asyncio.run(create_environment(Path(sys.argv[1]).absolute()))
