"""Nearest-neighbour learning on tables: a function per command. numpy and pandas load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlkit.commands import COMMANDS
from mlkit.errors import DataError as DataError
from mlkit.errors import GateError as GateError
from mlkit.errors import MlkitError as MlkitError
from mlkit.errors import UsageError as UsageError

__version__ = "0.3.0"

if TYPE_CHECKING:
    from mlkit.api.commands import apply as apply
    from mlkit.api.commands import update as update
    from mlkit.api.model import Model as Model
    from mlkit.api.model import fit as fit
    from mlkit.api.model import load as load
    from mlkit.api.signatures import *  # noqa: F403
else:
    __all__ = sorted(["DataError", "GateError", "MlkitError", "Model", "UsageError", "fit", "load", *COMMANDS])

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'mlkit' has no attribute '{name}'")
        if name not in COMMANDS:
            return getattr(import_module("mlkit.api.model"), name)
        commands = import_module("mlkit.api.commands")
        return getattr(commands, name) if name in ("apply", "update") else commands.build_function(name)
