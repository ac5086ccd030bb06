"""The JSON records and tables that `sdpose infer` prints."""

import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sdpose.cli.frame_estimator import Frame
from sdpose.cli.output import escape_control_characters, print_table
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import matrix_to_rotvec
from sdpose.inference.types import Estimate

MISSING_MESH_MESSAGE = "its mesh was not found; pass its directory with --meshes, or run `sdpose download meshes`"
ASSUMED_CAMERA_MESSAGE = "The camera is unknown, so positions are not measured; give one with --camera."
MEASURED_KEYS = ("t_mm", "covariance", "position_std_mm", "rotation_std_deg", "support_plane", "world")

log = logging.getLogger(__name__)


@dataclass
class PosePrinter:
    """Prints poses and their `device` as JSON lines or tables. `world_from_cam`, in mm, adds poses in that frame."""

    print_json: bool
    device: str
    world_from_cam: Pose | None = None
    _warnings: set[str] = field(default_factory=set, init=False)

    def format_json(self, frame: Frame, estimates: Sequence[Estimate]) -> str:
        """Return the JSON line of `estimates` in `frame`."""
        index = {} if frame.index is None else {"frame": frame.index}
        poses = [self._serialize_estimate(estimate, frame.resolved_camera.is_assumed) for estimate in estimates]
        source = frame.resolved_camera.source
        return json.dumps(
            {"image": str(frame.path), **index, "camera_source": source, "device": self.device, "poses": poses}
        )

    def print_estimates(self, frame: Frame, estimates: Sequence[Estimate]) -> None:
        """Print `estimates` in `frame`, and log each warning about them once."""
        _, source, is_assumed = frame.resolved_camera
        if self.print_json:
            print(self.format_json(frame, estimates))
        else:
            frame_label = "" if frame.index is None else f", frame {frame.index}"
            print(escape_control_characters(f"{frame.path}{frame_label} (camera: {source}), on {self.device}"))
            if rows := [self._format_row(estimate, is_assumed) for estimate in estimates]:
                print_table([list(rows[0]), *(list(row.values()) for row in rows)])
            else:
                print("No object found.")
        sys.stdout.flush()

        names = [estimate.name for estimate in estimates if estimate.obj.mesh is None]
        warnings = {f"{escape_control_characters(name)} is not refined: {MISSING_MESH_MESSAGE}." for name in names}
        warnings |= {ASSUMED_CAMERA_MESSAGE} if is_assumed else set()
        for warning in sorted(warnings - self._warnings):
            log.warning(warning)
        self._warnings |= warnings

    def print_object_sizes(self, objects: Sequence[RigidObject]) -> None:
        """Print the size of each of `objects`, which reveals a wrong unit, unless the output is JSON."""
        for obj in [] if self.print_json else objects:
            print(f"{escape_control_characters(obj.name)}: {' × '.join(f'{side:.1f}' for side in obj.extent)} mm")

    def print_overlay_path(self, path: Path) -> None:
        """Print the `path` of an overlay, unless the output is JSON."""
        if not self.print_json:
            print(f"Overlay: {escape_control_characters(path)}\n", flush=True)

    def _serialize_estimate(self, estimate: Estimate, is_assumed: bool) -> dict[str, Any]:
        record = estimate.as_dict(self.world_from_cam)
        if is_assumed:
            record |= {"t_mm_assumed": record["t_mm"]} | {key: None for key in MEASURED_KEYS if key in record}
        if estimate.obj.mesh is None:
            record["note"] = f"not refined: {MISSING_MESH_MESSAGE}"
        return record

    def _format_row(self, estimate: Estimate, is_assumed: bool) -> dict[str, str]:
        """Return the table cells by heading. Under an assumed camera they include no position."""
        pose = estimate.cam_from_obj
        row = {"object": estimate.name, "score": f"{estimate.score:.2f}"}
        if is_assumed:
            row["position"] = "unknown"
        else:
            row |= {f"{axis} mm": f"{coordinate:.1f}" for axis, coordinate in zip("xyz", pose.t, strict=True)}
            row["± mm"] = f"{estimate.position_std_mm:.1f}"
        row["rotation vector, °"] = " ".join(f"{angle:6.1f}" for angle in np.degrees(matrix_to_rotvec(pose.R)))
        row["refined"] = "yes" if estimate.refined else "no"
        if self.world_from_cam is not None and not is_assumed:
            world = (self.world_from_cam @ pose).as_position_quaternion()
            row["world position, m"] = " ".join(f"{value:7.4f}" for value in world["position_m"])
            row["world quaternion xyzw"] = " ".join(f"{value:7.4f}" for value in world["quaternion_xyzw"])
        return row
