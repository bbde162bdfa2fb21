"""Imports the engine, which the package and the command both put off until it is needed."""

import gc
import importlib
from types import ModuleType


def load(module: str) -> ModuleType:
    """Imports make many objects and no garbage. Searching them for some would take a tenth of a short run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(f"recon.{module}")
    finally:
        if was_enabled:
            gc.enable()
