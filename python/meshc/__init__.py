"""meshc: an SPMD partitioner and compiler back end that makes a program fit its devices.

Importing it does not import JAX. JAX finds the plugin by itself.
"""

from meshc._api import DoesNotFitError, compile, report
from meshc._compiler import Error
from meshc._options import Options
from meshc._report import Report

__all__ = ["DoesNotFitError", "Error", "Options", "Report", "compile", "report"]
