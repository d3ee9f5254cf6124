"""The user's own Python, named as `file.py:Name`: loading it, and saying where it failed."""

import importlib.util
import sys
import traceback
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any, cast

from wayside.errors import InputError

_PREFIX = "wayside_user_"
_added_folders: set[str] = set()


class _Pinned(str):
    text: bytes


def is_reference(text: str) -> bool:
    return ".py:" in text


def pinned(reference: str) -> str:
    """The same reference, but to the file's text as it is now. A job that loads it more than once,
    or in other processes, then goes on unchanged while the user edits the file."""
    result = _Pinned(reference)
    result.text = _path_of(reference).read_bytes()
    return result


def load_object(reference: str) -> Any:
    """Run the file, which may import its neighbours, and return the object that it defines."""
    file, _, name = reference.rpartition(":")
    path = _path_of(reference)
    text = reference.text if isinstance(reference, _Pinned) else path.read_bytes()
    loader = SourceFileLoader(_PREFIX + path.stem, str(path))
    spec = cast(ModuleSpec, importlib.util.spec_from_loader(loader.name, loader))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    _import_from(path.parent)
    try:
        exec(loader.source_to_code(text, path), vars(module))
    except Exception as error:
        raise failure(reference, error) from error
    if not hasattr(module, name):
        raise InputError(f"{reference}: {file} defines no {name!r}")
    return getattr(module, name)


def _path_of(reference: str) -> Path:
    file = reference.rpartition(":")[0]
    if not Path(file).is_file():
        raise InputError(
            f"{reference}: there is no Python file {file!r}. Write it as file.py:Name."
        )
    return Path(file).resolve()


def _import_from(folder: Path) -> None:
    """Let the modules in `folder` win over their namesakes beside a file that was loaded before."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added_folders.add(str(folder))
    others = _added_folders - {str(folder)}
    sys.path.sort(key=lambda each: each in others)
    for name in {entry.stem for entry in folder.iterdir()} & sys.modules.keys():
        spec = getattr(sys.modules[name], "__spec__", None)
        places = spec and (spec.submodule_search_locations or [spec.origin or ""])
        if any(str(Path(place).parent) in others for place in places or ()):
            for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[loaded]


def call_object(reference: str) -> Any:
    """What the function or class that `reference` names returns, given no arguments."""
    make = load_object(reference)
    try:
        return make()
    except Exception as error:
        raise failure(reference, error) from error


def _place_of(error: Exception) -> str | None:
    """The last line that `error` passed in a loaded file or its neighbours, if it passed one."""
    folder, place = None, None
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = Path(frame.f_code.co_filename)
        if frame.f_globals.get("__name__", "").startswith(_PREFIX):
            folder = file.parent
        if file.parent == folder:
            place = f"{file}, line {line}"
    return place


def failure(what: str, error: Exception) -> InputError:
    """The message for an `error` that the user's code raised."""
    at = f" at {place}," if (place := _place_of(error)) else ""
    return InputError(f"{what} failed{at} with {type(error).__name__}: {error}")
