"""A trained policy on disk: `policy.json` says what it is, and `policy.safetensors` holds it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import safetensors.numpy
from pydantic import BaseModel, ValidationError

from wayside.arrays import Singles
from wayside.errors import InputError, first_problem
from wayside.files import read_at_most
from wayside.policies.trained.features import FEATURE_NAMES
from wayside.policies.trained.network import Network
from wayside.policies.trained.policy import NetworkPolicy
from wayside.policies.trained.proposals import Proposals
from wayside.scenario.stage import Stage
from wayside.sim.observation import Policy

CARD, WEIGHTS = "policy.json", "policy.safetensors"
FORMAT = 1
"""It rises when the files change, or the meaning of a feature does."""
MAX_BYTES = {CARD: 100_000, WEIGHTS: 50_000_000}

Members = Literal["shared", "per-vehicle", "proposals"]


@dataclass(frozen=True)
class Trained:
    """A network, and how its members are used."""

    network: Network
    members: Members = "shared"

    def policy(self) -> Policy:
        if self.members == "proposals":
            return Proposals(self.network)
        return NetworkPolicy(self.network, per_vehicle=self.members == "per-vehicle")


class _Versioned(BaseModel):
    format: int


class Card(_Versioned):
    """The content of `policy.json`."""

    algorithm: str
    members: Members
    features: tuple[str, ...]
    privacy_measure: str
    """The one that it was trained under."""
    weights_sha256: str


@dataclass(frozen=True)
class SavedPolicy:
    """A folder that has been read. Calling it makes a fresh policy."""

    folder: Path
    card: Card
    trained: Trained

    def __call__(self) -> Policy:
        return self.trained.policy()

    def check_fits(self, stage: Stage) -> None:
        """Raise `InputError`, with the reason, unless the policy can run this scenario."""
        members, vehicles = self.trained.network.members, len(stage.enter_s)
        if self.card.members == "per-vehicle" and members != vehicles:
            raise InputError(
                f"{self.folder} has a network for each of {members} vehicles, but this scenario "
                f"has {vehicles}. Train on this scenario, or train one network for any fleet "
                "with --set train.ctma_ac.shared=true."
            )
        measure = stage.scenario.privacy.measure
        if measure != self.card.privacy_measure:
            raise InputError(
                f"{self.folder} was trained with privacy scored by "
                f"{self.card.privacy_measure}, but this scenario scores {measure}. "
                "Train on this scenario, or change its privacy.measure."
            )


def save_policy(folder: Path, trained: Trained, algorithm: str, stage: Stage) -> None:
    """Write the two files of a policy that was trained on `stage`."""
    weights = safetensors.numpy.save(tensors_of(trained.network))
    card = Card(
        format=FORMAT,
        algorithm=algorithm,
        members=trained.members,
        features=FEATURE_NAMES,
        privacy_measure=stage.scenario.privacy.measure,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
    )
    (folder / WEIGHTS).write_bytes(weights)
    (folder / CARD).write_text(card.model_dump_json(indent=1) + "\n", encoding="utf-8")


def load_policy(folder: str | Path) -> SavedPolicy:
    """Read a folder that `train` wrote. Nothing in it is run as code."""
    folder = Path(folder)
    for name in MAX_BYTES:
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} has no {name}. Give the folder of a `wayside train` that has finished."
            )
    card, weights = _read_card(folder / CARD), _read(folder / WEIGHTS)
    try:
        if hashlib.sha256(weights).hexdigest() != card.weights_sha256:
            raise ValueError(f"it is not the file that {CARD} describes")
        network = network_of(_unpack(weights))
    except (ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{folder / WEIGHTS} is damaged: {error}. Copy the folder again, or train again."
        ) from None
    return SavedPolicy(folder, card, Trained(network, card.members))


def tensors_of(network: Network) -> dict[str, Singles]:
    return {
        f"{number}.{name}": part
        for number, layer in enumerate(network.layers)
        for name, part in zip(("weight", "bias"), layer, strict=True)
    }


def network_of(tensors: dict[str, Singles]) -> Network:
    layers = range(len(tensors) // 2)
    if tensors.keys() != {f"{n}.{name}" for n in layers for name in ("weight", "bias")}:
        raise ValueError("its tensors are not named 0.weight, 0.bias, 1.weight and so on")
    return Network([(tensors[f"{n}.weight"], tensors[f"{n}.bias"]) for n in layers])


def _unpack(weights: bytes) -> dict[str, Singles]:
    tensors = safetensors.deserialize(weights)  # type: ignore[no-untyped-call]
    if any(tensor["dtype"] != "F32" for _, tensor in tensors):
        raise ValueError("its tensors are not all float32")
    return safetensors.numpy.load(weights)


def _read(file: Path) -> bytes:
    return read_at_most(file, MAX_BYTES[file.name], "Copy the folder again.")


def _read_card(file: Path) -> Card:
    text = _read(file).decode("utf-8-sig", errors="replace")
    try:
        found = _Versioned.model_validate_json(text).format
        card = Card.model_validate_json(text) if found == FORMAT else None
    except ValidationError as invalid:
        problem = first_problem(invalid)
        raise InputError(f"{file}: {problem}. Copy the folder again, or train again.") from None
    if card is None or card.features != FEATURE_NAMES:
        raise InputError(
            f"{file} is from a version of Wayside whose policies see other features (format "
            f"{found}; this version reads {FORMAT}). Use that version, or train again."
        )
    return card
