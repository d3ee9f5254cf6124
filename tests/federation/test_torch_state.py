import threading

import torch

from wayside.federation.training.torch_state import full_precision, seeded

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
