"""Random rounds to schedule, and their true optimum found without the scheduler's own code."""

import itertools
import math
from functools import cache

import numpy as np
from scipy.optimize import minimize

from wayside.federation.scheduling.problem import Problem, Vehicle


def random_problem(vehicles, rsus, seed, public_share=0.5, edge_rounds=2):
    """RSUs of 300 m range, 250 m apart in two rows, and vehicles with 1 to 4 cores of 1 GHz.

    Each trains on 160 MNIST images for 4 Gcycles and uploads 12 Mbit, over 20 MHz per RSU.
    """
    rng = np.random.default_rng(seed)
    sites = 250.0 * np.array([divmod(rsu, 2) for rsu in range(rsus)])
    places = sites[rng.integers(rsus, size=vehicles)] + rng.uniform(-150, 150, (vehicles, 2))
    distance_m = np.linalg.norm(places[:, None] - sites, axis=2)
    snr_db = 90 - 30 * np.log10(distance_m + 10) + rng.normal(0, 6, distance_m.shape)
    gain_per_w = 10 ** (snr_db / 10)
    fleet = Vehicle.table(vehicles)
    fleet["upload_bits"], fleet["data_bits"], fleet["cycles"] = 12e6, 160 * 784 * 32, 4e9
    fleet["public_share"], fleet["cap_w"] = public_share, 0.2
    fleet["cpu_hz"] = 1e9 * rng.integers(1, 5, vehicles)
    return Problem(
        vehicles=fleet,
        gain_per_w=np.where(distance_m <= 300, gain_per_w, 0.0),
        download_s=12e6 / (20e6 * np.log2(1 + gain_per_w)),
        bandwidth_hz=20e6,
        total_power_w=0.8,
        rsu_hz=40e9,
        backhaul_transfer_s=0.024,
        backhaul_delay_s=0.05,
        edge_rounds=edge_rounds,
    )


def group_optimum(problem, members, rsu):
    """One RSU's least time, by SLSQP over its ratios and the powers of both steps."""
    if not members:
        return 0.0
    fleet, size = problem.vehicles[list(members)], len(members)
    snr_at_cap = problem.gain_per_w[list(members), rsu] * size * fleet["cap_w"]

    def rate(throttle):
        return problem.bandwidth_hz / size * np.log2(1 + snr_at_cap * np.exp(throttle))

    def slack(x):
        ratio, offload_throttle, upload_throttle = x[2:].reshape(3, size)
        train_s = (1 - ratio) * fleet["cycles"] / fleet["cpu_hz"]
        return np.hstack(
            [
                x[0] - ratio * fleet["data_bits"] / rate(offload_throttle),
                x[1] - train_s - fleet["upload_bits"] / rate(upload_throttle),
                x[1] - ratio @ fleet["cycles"] / problem.rsu_hz,
                problem.total_power_w - fleet["cap_w"] @ np.exp(offload_throttle),
                problem.total_power_w - fleet["cap_w"] @ np.exp(upload_throttle),
            ]
        )

    start = np.hstack([0, 0, fleet["public_share"] / 2, np.full(2 * size, -math.log(size))])
    start[:2] = -slack(start).min()
    solved = minimize(
        lambda x: x[0] + problem.edge_rounds * x[1],
        start,
        method="SLSQP",
        bounds=[(0, None)] * 2 + [(0, p) for p in fleet["public_share"]] + [(-16, 0)] * 2 * size,
        constraints={"type": "ineq", "fun": slack},
        options={"maxiter": 500, "ftol": 1e-8},
    )
    if not solved.success:
        raise RuntimeError(solved.message)
    download_s = problem.download_s[list(members), rsu].max()
    backhaul_s = problem.backhaul_transfer_s + problem.backhaul_delay_s
    return solved.fun + problem.edge_rounds * download_s + backhaul_s


def exhaustive_optimum(problem):
    """The least round time over every association, each with its optimal ratios and powers."""
    optimum = cache(lambda members, rsu: group_optimum(problem, members, rsu))
    best_s = math.inf
    for association in itertools.product(*map(np.flatnonzero, problem.gain_per_w)):
        time_s = 0.0
        for rsu in set(association):
            members = tuple(v for v, chosen in enumerate(association) if chosen == rsu)
            time_s = max(time_s, optimum(members, rsu))
            if time_s >= best_s:
                break
        best_s = min(best_s, time_s)
    return best_s
