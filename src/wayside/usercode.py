"""Loading a class or function that the user names as `file.py:Name`."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from wayside.errors import InputError


def load_object(reference: str) -> Any:
    """Run the file, which may import its neighbours, and return the object that it defines."""
    file, _, name = reference.rpartition(":")
    path = Path(file).resolve()
    spec = importlib.util.spec_from_file_location(f"wayside_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(
            f"{reference}: there is no Python file {file!r}. Write it as file.py:Name."
        )
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise InputError(f"{reference}: {file} defines no {name!r}")
    return getattr(module, name)
