"""A run's progress on disk, whole at every instant. It holds nothing that was not released."""

import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter

from wayside.crypto.stored import checked_line, with_checksum
from wayside.errors import InputError
from wayside.federation.aggregation import CloudState
from wayside.federation.limits import MAX_ROUND_VALUES
from wayside.federation.played import Progress
from wayside.federation.spending import Spent, spent_by_results
from wayside.files import read_checked, write_checked, write_whole
from wayside.privacy.budget import is_untouched
from wayside.progress import warn

FORMAT = 1
FOLDER = ".checkpoint"
_IDENTITY, _RUNS_FILE = "job.toml", "runs.txt"
_MOST_STATE_BYTES = 16 * MAX_ROUND_VALUES
_RUNS = TypeAdapter(list[Spent])


class Checkpoint:
    """The folder of an unfinished run: what it is, its budget, its state and its rounds so far."""

    def __init__(
        self, folder: Path, identity: str, budget: Spent | None = None, *, overwrite: bool = False
    ) -> None:
        """`identity` describes the job. Another job's run is set aside only with `overwrite`.

        If this run is set aside in its turn, it counts with its whole `budget`, or as unknown.
        """
        self.folder, self._draft = folder, folder.with_suffix(".new")
        self.budget_path, self.ledger_folder = folder / "budget.sqlite", folder / "recording"
        self._state, self._log = folder / "state", folder / "rounds.jsonl"
        self._log_checksum = 0
        if not folder.exists() and (self._draft / _RUNS_FILE).exists():
            self._draft.rename(folder)  # after a kill, only it may know of a run set aside
        shutil.rmtree(self._draft, ignore_errors=True)
        stored = folder / _IDENTITY
        if not (stored.exists() and stored.read_bytes() == identity.encode()):
            self._begin(identity, budget or Spent(), overwrite)
        self.earlier = self._read_runs()[:-1]
        """The runs that this one takes the place of. What they have spent stays spent."""

    def _begin(self, identity: str, budget: Spent, overwrite: bool) -> None:
        begun = self._state.exists() or self.ledger_folder.exists()
        begun = begun or not is_untouched(self.budget_path)
        if begun and not overwrite:
            raise InputError(
                f"{self.folder.parent} holds an unfinished run of another job, or on other data "
                f"(see {self.folder / _IDENTITY}). Repeat that command to resume it, or choose "
                "another --out."
            )
        if exists := self.folder.exists():
            earlier = self._read_runs() if begun else self._read_runs()[:-1]
        else:
            earlier = spent_by_results(self.folder.parent)
        write_whole(self._draft / _IDENTITY, identity.encode())
        write_whole(self._draft / _RUNS_FILE, with_checksum(_RUNS.dump_json([*earlier, budget])))
        if begun:
            kept = tempfile.mkdtemp(prefix=f"{FOLDER}.", dir=self.folder.parent)
            self.folder.replace(kept)
            warn(f"An unfinished run of another job is set aside as {kept}, with any ledger.")
        elif exists:
            self.remove()
        self._draft.rename(self.folder)

    def _read_runs(self) -> list[Spent]:
        """The earlier runs, and then the stored run's own budget."""
        try:
            return _RUNS.validate_json(checked_line((self.folder / _RUNS_FILE).read_bytes()))
        except (OSError, ValueError):
            raise self._damaged(f"{_RUNS_FILE} is gone or damaged") from None

    def load(self) -> tuple[Progress | None, list[dict[str, Any]]]:
        """The last stored progress, and the row of each round up to it."""
        if not self._state.exists():
            self._log.write_bytes(b"")
            return None, []
        try:
            if (data := read_checked(self._state, _MOST_STATE_BYTES)) is None:
                raise ValueError("its state is damaged")
            tensors = {name: each.clone() for name, each in safetensors.torch.load(data).items()}
            scalars = json.loads(tensors.pop("scalars").numpy().tobytes())
            if (found := scalars.pop("format")) != FORMAT:
                raise ValueError(f"it has format {found}, not {FORMAT}")
            lines = self._log.read_bytes().splitlines(keepends=True)[: scalars["rounds"]]
            self._log_checksum = zlib.crc32(b"".join(lines))
            if self._log_checksum != scalars.pop("log") or not self.budget_path.exists():
                raise ValueError("a part of it is gone or damaged")
        except (ValueError, OSError) as error:
            raise self._damaged(error) from None
        os.truncate(self._log, sum(map(len, lines)))
        turns = tensors.pop("turns").numpy()
        cloud = CloudState(**scalars.pop("cloud") | tensors)
        return Progress(cloud=cloud, turns=turns, **scalars), list(map(json.loads, lines))

    def save(self, progress: Progress, row: Mapping[str, Any]) -> None:
        line = json.dumps(row).encode() + b"\n"
        with self._log.open("ab") as log:
            log.write(line)
            log.flush()
            os.fsync(log.fileno())
        self._log_checksum = zlib.crc32(line, self._log_checksum)
        cloud = progress.cloud
        tensors = {
            "weights": cloud.weights,
            "velocity": cloud.velocity,
            "result": cloud.result.clone(),
            "turns": torch.from_numpy(progress.turns),
        }
        scalars = {
            "format": FORMAT,
            "rounds": progress.rounds,
            "time_s": progress.time_s,
            "noise_multiplier": progress.noise_multiplier,
            "cloud": {"averaged": cloud.averaged, "heaviest": cloud.heaviest},
            "log": self._log_checksum,
        }
        tensors["scalars"] = torch.tensor(list(json.dumps(scalars).encode()), dtype=torch.uint8)
        write_checked(self._state, safetensors.torch.save(tensors))

    def remove(self) -> None:
        """Go in one step, so that a kill cannot leave the state without its budget."""
        gone = self.folder.with_suffix(".gone")
        shutil.rmtree(gone, ignore_errors=True)
        self.folder.rename(gone)
        shutil.rmtree(gone)

    def _damaged(self, reason: object) -> InputError:
        return InputError(
            f"{self.folder}: cannot resume from this checkpoint ({reason}). "
            "A new run in another --out spends a new budget."
        )
