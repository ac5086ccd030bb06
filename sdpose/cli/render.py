"""Write synthetic scenes as a BOP dataset."""

import argparse
from pathlib import Path

from sdpose.cli.options import add_object_options, split_mesh_arguments
from sdpose.cli.output import escape_control_characters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sdpose render` to `parser`."""
    add_object_options(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the dataset to create or extend")
    add("--count", type=int, default=100, metavar="N", help="the number of images over all shards (default: 100)")
    add("--split", default="test", metavar="NAME", help="the split to write (default: test)")
    add("--renderer", choices=("opengl", "pathtracer"), default="opengl", help="pyrender (default) or Mitsuba")
    add("--recipe", type=Path, metavar="FILE", help="a YAML scene config, as in render/recipes/")
    add("--camera", metavar="FILE", help="a camera file or fx,fy,cx,cy (default: 640×480, focal length 600 px)")
    add("--coordinates", action="store_true", help="also write each instance's object coordinate map")
    add("--shard", type=parse_shard, default=(0, 1), metavar="I/N", help="render part I of N, from 0, as scene I")
    add("--seed", type=int, default=0, help="the random seed, which is combined with the split name (default: 0)")


def parse_shard(text: str) -> tuple[int, int]:
    """Parse `I/N` into a shard index and a shard count."""
    index, count = map(int, text.split("/"))
    if not 0 <= index < count:
        raise ValueError(text)
    return index, count


def run(args: argparse.Namespace) -> None:
    """Render the requested shard."""
    from sdpose.data.object_sets import load_object_set
    from sdpose.geometry.camera import Camera
    from sdpose.io.config import load_typed_config
    from sdpose.synthesis.dataset import generate_dataset
    from sdpose.synthesis.scene_sampling import SceneConfig

    mesh_paths, overrides = split_mesh_arguments(args)
    object_set = load_object_set(mesh_paths, args.dataset, args.objects, args.units, args.color)
    config = load_typed_config(SceneConfig, [args.recipe] if args.recipe else [], overrides)
    config.poses.up = args.up or config.poses.up
    scene_directory = generate_dataset(
        object_set,
        args.out,
        config,
        image_count=args.count,
        split=args.split,
        shard=args.shard,
        renderer=args.renderer,
        camera=Camera.load(args.camera) if args.camera else None,
        backgrounds=args.backgrounds,
        coordinates=args.coordinates,
        seed=args.seed,
    )
    print(f"Wrote {escape_control_characters(scene_directory)}")
