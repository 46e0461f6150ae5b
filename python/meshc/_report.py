"""A plan's report, and how it shows in a terminal and in a notebook."""

import dataclasses
import html
from typing import Any


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Report:
    """What one run of a program needs on each device.

    Attributes:
        fits: Whether the peak is within the limit, and host memory within its own.
        figures: The JSON report, parsed: `figures["peak_bytes"]`, `figures["buffers"]`...
        warnings: What to know about the plan, one line each.
        text: The report as `meshc report` prints it.
        html: The report as one page that needs no network.
    """

    fits: bool
    figures: dict[str, Any]
    warnings: tuple[str, ...]
    text: str
    html: str

    def __repr__(self) -> str:
        return ("".join(f"warning: {line}\n" for line in self.warnings) + self.text).rstrip()

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and scripts apart from the notebook's, both ways.
        # Without a base of its own, the page's links to its sections would load the notebook.
        page = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)
        return (
            '<iframe title="meshc report" sandbox="allow-scripts" '
            'style="width: 100%; height: 720px; border: 0; resize: vertical" '
            f'srcdoc="{html.escape(page)}"></iframe>'
        )
