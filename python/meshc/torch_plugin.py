"""Makes meshc a PyTorch/XLA device, PJRT_DEVICE=MESHC. PyTorch/XLA loads this as it starts."""

from typing import Any

from torch_xla.experimental import plugins

from meshc import _environment, _native


class Plugin(plugins.DevicePlugin):  # type: ignore[misc]
    def library_path(self) -> str:
        return str(_native.library_path("pjrt"))

    def client_create_options(self) -> dict[str, Any]:
        return _environment.client_options()
