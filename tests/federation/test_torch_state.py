import threading

import numpy as np
import torch
from torch import nn

from wayside.federation.rounds import Federation
from wayside.torch_state import full_precision, seeded

CPU = torch.device("cpu")


def test_another_threads_run_cannot_put_its_seed_in_the_place_of_a_secret_one():
    entered, drawn = threading.Event(), threading.Event()

    def other_run():
        with seeded(0, CPU):
            entered.set()
            drawn.wait(10)

    thread = threading.Thread(target=other_run)
    with seeded(7, CPU):
        thread.start()
        entered.wait(0.2)
        draw = torch.rand(8)
        drawn.set()
    thread.join()
    assert draw.equal(torch.rand(8, generator=torch.Generator().manual_seed(7)))


def test_a_callers_autocast_does_not_round_the_products():
    x = torch.full((1, 1), 1 + 2**-10)
    with torch.autocast("cpu"):
        with full_precision():
            assert float(x @ x) == (1 + 2**-10) ** 2
        assert float(x @ x) == 1


def test_a_vehicle_without_records_does_not_shift_the_others_dropout(make_setup):
    model = nn.Sequential(nn.Linear(6, 16), nn.Dropout(), nn.Linear(16, 3))
    setup = make_setup(model, privacy__unit="vehicle")
    first, *others = (each[:1] for each in setup.data.vehicles)

    def updates(own):
        with Federation(setup) as federation, seeded(5, CPU):
            weights = setup.network.first_weights()
            return federation.method._updates(weights, [own, *others], np.random.default_rng(0))

    full, empty = updates(first), updates(first[:0])
    assert full[0].any()
    assert not empty[0].any()
    assert full[1:].equal(empty[1:])
