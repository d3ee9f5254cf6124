"""A run's progress on disk, whole at every instant. It holds nothing that was not released."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from wayside.errors import InputError
from wayside.federation.aggregation import CloudState
from wayside.federation.records import Progress
from wayside.progress import warn

FORMAT = "1"
FOLDER = ".checkpoint"


class Checkpoint:
    """The folder of an unfinished run: what it is, its budget, its state and its rounds so far."""

    def __init__(self, folder: Path, identity: str, *, overwrite: bool = False) -> None:
        """`identity` describes the job. Another job's folder is cleared only with `overwrite`."""
        self.folder = folder
        self.budget_path = folder / "budget.sqlite"
        self._state, self._log = folder / "state.safetensors", folder / "rounds.jsonl"
        stored = folder / "job.txt"
        if stored.exists() and stored.read_text(encoding="utf-8") != identity:
            if not overwrite:
                raise InputError(
                    f"{folder.parent} holds an unfinished run of another job, or on other data "
                    f"(see {stored}). Repeat that command to resume it, or choose another --out."
                )
            warn("An unfinished run is dropped. Its epsilon adds to this one's on the same data.")
            self.remove()
        folder.mkdir(parents=True, exist_ok=True)
        _replace(stored, identity.encode())

    def load(self) -> tuple[Progress | None, list[dict[str, Any]]]:
        """The last stored progress, and the row of each round up to it."""
        if not self._state.exists():
            self._log.write_bytes(b"")
            return None, []
        try:
            with safetensors.safe_open(self._state, "pt") as file:
                header = file.metadata()
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if header["format"] != FORMAT:
                raise ValueError(f"it has format {header['format']}, not {FORMAT}")
            scalars = json.loads(header["scalars"])
            lines = self._log.read_bytes().splitlines(keepends=True)[: scalars["rounds"]]
            rows = [json.loads(line) for line in lines]
            if len(rows) < scalars["rounds"] or not self.budget_path.exists():
                raise ValueError("a part of it is gone")
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError, OSError) as error:
            raise InputError(
                f"{self.folder}: cannot resume from this checkpoint ({error}). "
                "A new run in another --out spends a new budget."
            ) from None
        os.truncate(self._log, sum(map(len, lines)))
        turns = tensors.pop("turns").numpy()
        cloud = CloudState(**tensors, **scalars.pop("cloud"))
        return Progress(cloud=cloud, turns=turns, **scalars), rows

    def save(self, progress: Progress, row: Mapping[str, Any]) -> None:
        with self._log.open("ab") as log:
            log.write(json.dumps(row).encode() + b"\n")
            log.flush()
            os.fsync(log.fileno())
        cloud = progress.cloud
        tensors = {
            "weights": cloud.weights,
            "velocity": cloud.velocity,
            "result": cloud.result.clone(),
            "turns": torch.from_numpy(progress.turns),
        }
        scalars = {
            "rounds": progress.rounds,
            "time_s": progress.time_s,
            "noise_multiplier": progress.noise_multiplier,
            "cloud": {"averaged": cloud.averaged, "heaviest": cloud.heaviest},
        }
        header = {"format": FORMAT, "scalars": json.dumps(scalars)}
        _replace(self._state, safetensors.torch.save(tensors, header))

    def remove(self) -> None:
        """Go in one step, so that a kill cannot leave the state without its budget."""
        gone = self.folder.with_suffix(".gone")
        shutil.rmtree(gone, ignore_errors=True)
        self.folder.rename(gone)
        shutil.rmtree(gone)


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
