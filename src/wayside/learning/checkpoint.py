"""A training's checkpoint: safetensors, followed by the SHA-256 of those bytes."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from wayside.errors import InputError
from wayside.files import read_checked, write_checked
from wayside.learning.history import History, Point
from wayside.learning.learner import Learner, State, nest, part_of
from wayside.policies.trained.folder import Trained, network_of, tensors_of

FORMAT = 1
MAX_BYTES = 4 * 10**9
"""More than the largest pool and networks come to."""
_MEND = "choose another --out, or pass --overwrite to start afresh"


@dataclass(frozen=True)
class Checkpoint:
    """One file, replaced whole. It belongs to the training that `terms` describe."""

    file: Path
    terms: Mapping[str, str]

    def save(self, learner: Learner, history: History, best: Trained) -> None:
        notes = json.dumps({"format": FORMAT, "terms": self.terms, "history": asdict(history)})
        arrays = nest(learner=learner.state(), best=tensors_of(best.network))
        data = safetensors.numpy.save(arrays | {"notes": np.frombuffer(notes.encode(), np.uint8)})
        write_checked(self.file, data)

    def resume(self, learner: Learner, *, or_discard: bool) -> tuple[History, Trained] | None:
        """Bring `learner` to where the file left off, if there is one."""
        if self.file.is_dir():
            raise InputError(f"{self.file} is another command's. Choose another --out.")
        if not self.file.exists():
            return None
        try:
            arrays = self._arrays()
            history = self._history(arrays["notes"].tobytes())
        except InputError:
            if not or_discard:
                raise
            self.file.unlink()
            return None
        learner.restore(part_of(arrays, "learner"))
        return history, Trained(network_of(part_of(arrays, "best")), learner.trained().members)

    def _arrays(self) -> State:
        if (data := read_checked(self.file, MAX_BYTES)) is None:
            raise InputError(f"{self.file} is damaged: {_MEND}.")
        return safetensors.numpy.load(data)

    def _history(self, text: bytes) -> History:
        notes = json.loads(text)
        if notes["format"] != FORMAT:
            raise InputError(f"{self.file} is from another version of Wayside: {_MEND}.")
        if changed := [key for key, own in self.terms.items() if notes["terms"].get(key) != own]:
            raise InputError(
                f"{self.file.parent} holds an unfinished training that differs in its "
                f"{' and '.join(changed)}. Repeat its command to resume it, {_MEND}."
            )
        curve = [Point(**point) for point in notes["history"]["curve"]]
        return History(**notes["history"] | {"curve": curve})
