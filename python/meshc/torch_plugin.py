"""Makes meshc a PyTorch/XLA device, PJRT_DEVICE=MESHC. PyTorch/XLA loads this as it starts."""

import atexit
import ctypes
import os
import shlex
from collections.abc import Iterable
from typing import Any

import torch_xla
from torch_xla import runtime
from torch_xla.experimental import plugins

from meshc import _compiler, _native, _torch_processes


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


def leave(cause: BaseException | None = None) -> None:
    """Parts from the other processes, which would otherwise take this one's exit for a crash."""
    atexit.unregister(leave)
    try:
        if cause is None:
            torch_xla._XLAC._prepare_to_exit()  # Waits for the steps that have yet to be launched.
    finally:
        call("leave", cause and _compiler.encode(f"{type(cause).__name__}: {cause}"))


def leave_after_launched_function() -> None:
    """A launched process outlives its function, so the others would wait for it in vain."""
    from torch_xla._internal.pjrt import _SpawnFn

    run = _SpawnFn.__call__

    def run_and_leave(function: Any) -> None:
        try:
            run(function)
        except BaseException as error:
            leave(error)
            raise
        leave()

    _SpawnFn.__call__ = run_and_leave


class Plugin(plugins.DevicePlugin):
    def __init__(self) -> None:
        super().__init__()
        self.is_launched = False
        if os.environ.get("PJRT_DEVICE") == "MESHC":
            from meshc import _torch_gaps

            _torch_gaps.fill()
            try:
                set_defaults([])
            except (ValueError, _compiler.Error) as error:
                advice = "its words look like hbm_limit=20GiB"
                raise _compiler.Error(f"in MESHC_OPTIONS: {error}; {advice}") from None

    def library_path(self) -> str:
        return str(_native.library_path("pjrt"))

    def client_create_options(self) -> dict[str, Any]:
        if _torch_processes.count() > 1:
            call("set_store", *_torch_processes.STORE_CALLBACKS)
            atexit.register(leave)
        return _torch_processes.client_options(runtime.is_spmd(), self.is_launched)

    def requires_xla_coordinator(self) -> bool:
        """It is never shut down, and so aborts any process that outlives rank 0."""
        return False

    def physical_chip_count(self) -> int:
        """torch_xla.launch asks this just before it starts that many processes."""
        _torch_processes.serve_launched_processes()
        return _torch_processes.machine_devices()

    def host_index(self) -> int:
        return _torch_processes.rank() // _torch_processes.local_count()

    def configure_single_process(self) -> None:
        self.is_launched = True

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        if not self.is_launched:
            leave_after_launched_function()
        self.is_launched = True
