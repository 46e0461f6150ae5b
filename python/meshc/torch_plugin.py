"""Makes meshc a PyTorch/XLA device, PJRT_DEVICE=MESHC. PyTorch/XLA loads this as it starts."""

import ctypes
import os
import shlex
from collections.abc import Iterable
from typing import Any

from torch_xla.experimental import plugins

from meshc import _compiler, _environment, _native


def call(name: str, *arguments: object) -> None:
    function = _native.library("pjrt")[f"meshc_pjrt_{name}"]
    function.restype = ctypes.c_void_p
    _compiler.check(function(*arguments))


def environment_settings() -> list[tuple[str, str]]:
    """MESHC_OPTIONS has words such as hbm_limit=20GiB, or the command line's flags."""
    settings: list[tuple[str, str]] = []
    words = shlex.split(os.environ.get("MESHC_OPTIONS", ""))
    while words:
        name, equals, value = words.pop(0).partition("=")
        if not equals:
            has_value = name.startswith("-") and words and not words[0].startswith("--")
            value = words.pop(0) if has_value else "always"
        settings.append((name.lstrip("-"), value))
    return settings


def set_defaults(settings: Iterable[tuple[str, str]]) -> None:
    """The options of all programs that are compiled from now on, after the environment's."""
    pairs = [*environment_settings(), *settings]
    names, values = (
        (ctypes.c_char_p * len(pairs))(*(_compiler.encode(pair[i]) for pair in pairs))
        for i in (0, 1)
    )
    call("set_defaults", names, values, len(pairs))


class Plugin(plugins.DevicePlugin):
    def __init__(self) -> None:
        super().__init__()
        if os.environ.get("PJRT_DEVICE") == "MESHC":
            from meshc import _torch_gaps

            _torch_gaps.fill()
            set_defaults([])

    def library_path(self) -> str:
        return str(_native.library_path("pjrt"))

    def client_create_options(self) -> dict[str, Any]:
        return _environment.client_options()
