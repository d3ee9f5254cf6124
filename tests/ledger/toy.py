"""A tiny federated run: the model is a vector, and a round adds the mean of the updates."""

import json
from functools import partial

import numpy as np
from safetensors.numpy import load, save

from wayside.ledger.founding import RunFacts
from wayside.ledger.recorder import Credit, Recorder

FIRST = save({"w": np.zeros(8)})


def step(model, number, vehicles):
    updates = np.random.default_rng(number).normal(size=(vehicles, 8))
    return save({"w": load(model)["w"] + updates.mean(axis=0)})


def everyone(number, vehicles, rsus):
    return [Credit(vehicle, vehicle % rsus) for vehicle in range(vehicles)]


def run(settings, folder, rounds=3, vehicles=5, rsus=4, contribute=everyone, stored=lambda: None):
    """Run or resume in `folder`, and return the result folder. `stored` follows a checkpoint."""
    checkpoint, out = folder / "checkpoint", folder / "out"
    done, model = int(checkpoint.read_text()) if checkpoint.exists() else 0, FIRST
    for number in range(1, done + 1):
        model = step(model, number, vehicles)
    facts = RunFacts(FIRST, vehicles, rsus, rounds, epsilon_limit=rounds / 4)
    with Recorder(settings, folder / "work", facts, done) as recorder:
        for number in range(done + 1, rounds + 1):
            recorder.check_model(model)
            aggregate = partial(step, model, number, vehicles)
            model = aggregate()
            recorder.seal(model, number / 4, contribute(number, vehicles, rsus), aggregate)
            checkpoint.write_text(str(number))
            stored()
            recorder.commit()
        recorder.finish(model, rounds / 4, lambda: model)
        summary = {"rounds": rounds, "epsilon": rounds / 4, "ledger": recorder.export(out)}
    (out / "model.safetensors").write_bytes(model)
    (out / "summary.json").write_text(json.dumps(summary))
    return out
