"""Typed configs, merged from dataclass defaults, YAML files and command-line overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sdpose.errors import InputError
from sdpose.io.files import read_text, wrap_read_errors
from sdpose.io.yaml_files import check_yaml_limits


def load_typed_config[Config](schema: type[Config], paths: Sequence[Path], overrides: Sequence[str] = ()) -> Config:
    """Instantiate the dataclass `schema` from the YAML files `paths` and the `key=value` `overrides`.

    Later sources take precedence. An unknown key or a value of the wrong type raises `InputError`.
    """
    if malformed := [override for override in overrides if "=" not in override]:
        raise InputError(f"{malformed[0]} is not a config override; write key=value")
    file_configs = []
    for path in paths:
        with wrap_read_errors(path, "a config"):
            check_yaml_limits(text := read_text(path))
            file_configs.append(OmegaConf.create(text))
    with wrap_read_errors("the command line", "a config"):
        for override in overrides:
            check_yaml_limits(override.partition("=")[2])
        override_config = OmegaConf.from_dotlist(list(overrides))
    try:
        return cast(
            Config, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), *file_configs, override_config))
        )
    except (OmegaConfBaseException, TypeError) as error:
        key = getattr(error, "full_key", None) or "".join(map(str, paths[-1:]))
        raise InputError(
            f"the config key {key} is invalid ({str(error).splitlines()[0]}); see docs/training.md"
        ) from None
