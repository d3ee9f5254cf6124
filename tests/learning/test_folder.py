import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from tests.damage import damaged_bytes, damaged_json, only_own_errors
from tests.learning.small_stages import small_stage
from wayside.errors import InputError
from wayside.policies.moves import MOVES
from wayside.policies.running import simulate
from wayside.policies.trained.features import FEATURE_NAMES, FEATURES
from wayside.policies.trained.folder import CARD, WEIGHTS, Trained, load_policy, save_policy
from wayside.policies.trained.network import Network

COMPARE = ("compare", "ctma-ac-paper", "--set", "duration_s=6", "--seeds", 1, "--no-bound")


def thrifty(members):
    """Networks that take the move which adds the least cost."""
    weights = np.zeros((members, FEATURES, 1))
    weights[:, FEATURE_NAMES.index("regret")] = -1
    return Trained(Network([(weights, np.zeros((members, 1)))]), "per-vehicle")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine").mkdir()
    save_policy(tmp_path / "mine", thrifty(10), "ctma-ac", small_stage("fleet"))
    return tmp_path / "mine"


def test_compare_runs_a_folder_without_pytorch_under_its_last_path_part(folder, tmp_path):
    cost = simulate(small_stage("fleet"), thrifty(10).policy(), 0).metrics["cost"]
    program = (
        "import sys; from wayside.cli import app; app(standalone_mode=False); "
        "sys.exit('torch' in sys.modules)"
    )
    arguments = [*map(str, COMPARE), "--policy", f"{folder}/", "--out", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, capture_output=True)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["policies"]["mine"]["cost"]["mean"] == cost


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("mobility.road.vehicles=11", "each of 10 vehicles, but this scenario has 11"),
        ("privacy.measure=exposure", "scored by entropy, but this scenario scores exposure"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_with_the_reason(wayside, folder, change, reason):
    outcome = wayside(*COMPARE, "--policy", folder, "--set", change, "--out", "out")
    assert outcome.status == 2
    assert reason in outcome.err
    assert not (folder.parent / "out").exists()


@pytest.mark.parametrize(
    ("file", "damage", "reason"),
    [
        (CARD, None, "has no policy.json"),
        (WEIGHTS, None, "has no policy.safetensors"),
        (CARD, lambda data: data[:40], "Invalid JSON"),
        (CARD, lambda data: b'{"format": 2}', "format 2"),
        (CARD, lambda data: data.replace(b"regret", b"other"), "other features"),
        (CARD, lambda data: data.replace(b"per-vehicle", b"some"), "members"),
        (CARD, lambda data: data + b" " * 100_000, "over the limit"),
        (WEIGHTS, lambda data: data[:-4], "damaged"),
        (WEIGHTS, lambda data: data[:-1] + b"\x01", "damaged"),
    ],
)
def test_a_damaged_folder_is_refused(wayside, folder, file, damage, reason):
    if damage:
        (folder / file).write_bytes(damage((folder / file).read_bytes()))
    else:
        (folder / file).unlink()
    outcome = wayside(*COMPARE, "--policy", folder)
    assert outcome.status == 2
    assert reason in outcome.err


def rewrite_weights(folder, weights):
    """Replace the weights, and the card's digest of them."""
    card = json.loads((folder / CARD).read_text())
    card["weights_sha256"] = hashlib.sha256(weights).hexdigest()
    (folder / CARD).write_text(json.dumps(card))
    (folder / WEIGHTS).write_bytes(weights)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"0.bias": np.zeros((10, 1))}, "not all float32"),
        ({"1.weight": np.zeros((10, 1, 1), np.float32)}, "not named"),
        ({"0.bias": np.full((10, 1), np.nan, np.float32)}, "not finite"),
    ],
)
def test_weights_that_another_program_wrote_wrongly_are_refused(folder, change, reason):
    tensors = safetensors.numpy.load_file(folder / WEIGHTS) | change
    rewrite_weights(folder, safetensors.numpy.save(tensors))
    with pytest.raises(InputError, match=reason):
        load_policy(folder)


def test_a_folder_with_any_damage_runs_or_is_refused(folder):
    card, weights = (folder / CARD).read_bytes(), (folder / WEIGHTS).read_bytes()
    features = np.ones((1, MOVES, FEATURES), np.float32)

    @given(st.just(card) | damaged_json(card), st.just(weights) | damaged_bytes(weights))
    def check(new_card, new_weights):
        (folder / CARD).write_bytes(card)
        rewrite_weights(folder, new_weights)
        if new_card != card:
            (folder / CARD).write_bytes(new_card)
        with only_own_errors():
            assert load_policy(folder).trained.network.scores(features).shape == (1, MOVES)

    check()


def test_a_card_that_an_editor_has_saved_still_loads(folder):
    card = load_policy(folder).card
    (folder / CARD).write_text((folder / CARD).read_text(), "utf-8-sig", newline="\r\n")
    assert load_policy(folder).card == card


@pytest.mark.parametrize(
    "shapes",
    [[], [(1, 31, 1)], [(1, 32, 12)], [(1, 32, 4), (1, 5, 1)], [(1, 32, 4), (2, 4, 1)]],
)
def test_layers_that_compiled_code_would_overrun_are_refused(shapes):
    with pytest.raises(ValueError, match=r"^its? "):
        Network([(np.zeros(shape), np.zeros(shape[::2])) for shape in shapes])
