"""Where the public files of a ledger lie. This needs none of the `ledger` extra."""

import shutil
from hashlib import sha256
from pathlib import Path

from wayside.errors import CheckError, InputError
from wayside.files import read_at_most
from wayside.progress import warn

FOLDER = "ledger"
LOCATOR = "ledger.json"
CHAIN = "chain.sqlite"
TERMS = "terms.json"
MODELS = "models"


def record_path(folder: Path, number: int) -> Path:
    return folder / "rounds" / f"{number:04}.json"


def read_part(path: Path, most_bytes: int) -> bytes:
    """One file of a folder that a stranger may have sent."""
    if not path.is_file():
        raise CheckError(f"{path} is missing")
    try:
        return read_at_most(path, most_bytes)
    except InputError as error:
        raise CheckError(str(error)) from None


def keep_claim_records(results: Path) -> None:
    """Before a result folder is replaced, set aside what claims on its ledger still need."""
    if not (locator := results / FOLDER / LOCATOR).is_file():
        return
    kept = results / f"{FOLDER}.{sha256(locator.read_bytes()).hexdigest()[:8]}"
    no_models = shutil.ignore_patterns(MODELS)
    shutil.copytree(results / FOLDER, kept, ignore=no_models, dirs_exist_ok=True)
    warn(f"The earlier run's rewards can still be claimed: `wayside ledger claim {kept}`")
