"""Masked sums, and Paillier beside phe and, where it is installed, sf-heu."""

import importlib.util
import secrets
import time
from dataclasses import dataclass

import numpy as np
import phe

from wayside.crypto import paillier
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.local import LocalFleet
from wayside.crypto.masking import Masks
from wayside.crypto.packing import PaillierRing

PARAMETERS = 25_810


@dataclass
class Timer:
    cpu_s: float = 0.0
    wall_s: float = 0.0

    def __enter__(self):
        self.cpu_s, self.wall_s = -time.process_time(), -time.perf_counter()
        return self

    def __exit__(self, *_):
        self.cpu_s += time.process_time()
        self.wall_s += time.perf_counter()


def masked_sums(vehicles, size, rounds, dropouts=0):
    """Every role in one process: encode, mask, add at five RSUs, open and decode."""
    rng, fleet = np.random.default_rng(0), LocalFleet(vehicles)
    update, times = rng.uniform(-1, 1, PARAMETERS).astype(np.float32), []
    for _ in range(rounds):
        cohort = rng.choice(vehicles, size, replace=False).tolist()
        with Timer() as timer:
            grid = FixedPoint.sized(PARAMETERS, clip=1.0, cohort=size)
            plan = fleet.plan(cohort, grid)
            values = {vehicle: grid.encode(update) for vehicle in cohort[dropouts:]}
            opened = fleet.sum(plan, values, {vehicle: vehicle % 5 for vehicle in cohort})
            total = grid.decode(opened.total)
        np.testing.assert_allclose(total / len(values), update, atol=grid.step)
        times.append(timer.cpu_s)
    print(
        f"Masks, {size} of {vehicles} vehicles, {dropouts} dropouts, degree {plan.graph.degree}: "
        f"{np.mean(times):.3f} s of CPU a round over {rounds} (first {times[0]:.3f}, last "
        f"{times[-1]:.3f}); a vehicle sends {opened.sent_bytes[cohort[-1]]:,} bytes"
    )


def report(name, encrypting, decrypting, parameters, ours_us=None):
    cpu_us = np.array([encrypting.cpu_s, decrypting.cpu_s]) / parameters * 1e6
    line = f"  {name}: encrypt {cpu_us[0]:,.1f}, decrypt {cpu_us[1]:,.1f} µs of CPU a parameter"
    line += f" (decrypt {decrypting.wall_s / parameters * 1e6:,.1f} by the clock)"
    if ours_us is not None:
        line += "; we are {:,.2f}x and {:,.2f}x".format(*cpu_us / ours_us)
    print(line)
    return cpu_us


def our_paillier(key):
    """With packing, 27 masks and serialisation, which the peers are spared."""
    grid = FixedPoint.sized(PARAMETERS, clip=1.0, cohort=50)
    ring, values = PaillierRing(grid, key.public), grid.encode(np.linspace(-1, 1, PARAMETERS))
    masks = Masks([secrets.token_bytes(32) for _ in range(27)])
    with Timer() as first:
        ring.protect(values, masks)
    with Timer() as encrypting:
        payload = ring.protect(values, masks)
    with Timer() as decrypting:
        opened = ring.unmask(ring.decrypt(key, payload), masks)
    np.testing.assert_array_equal(opened, values)
    print(
        f"Paillier, {key.public.modulus.bit_length()} bits: {len(payload) / PARAMETERS:.2f} bytes "
        f"a parameter; tables take {first.cpu_s - encrypting.cpu_s:.1f} s, once"
    )
    return report("Wayside", encrypting, decrypting, PARAMETERS)


def our_bare_paillier(key, count=400):
    """Plaintexts that are already packed, as sf-heu gets them."""
    slots = (key.public.modulus.bit_length() - 1) // 32
    packed = [secrets.randbits(32 * slots) for _ in range(count)]
    with Timer() as encrypting:
        ciphertexts = key.public.encrypt(packed)
    with Timer() as decrypting:
        key.decrypt(ciphertexts)
    return report("Wayside, cipher only", encrypting, decrypting, count * slots)


def their_phe(key, ours_us, count=100):
    public = phe.PaillierPublicKey(key.public.modulus)
    private = phe.PaillierPrivateKey(public, key.p, key.q)
    with Timer() as encrypting:
        ciphertexts = [public.encrypt(value) for value in range(count)]
    with Timer() as decrypting:
        list(map(private.decrypt, ciphertexts))
    report("phe", encrypting, decrypting, count, ours_us)


def their_heu(bits, ours_us, count=200):
    """sf-heu's default scheme, given plaintexts already packed with as many 32-bit slots."""
    from heu import phe as heu

    kit, slots = heu.setup(heu.SchemaType.ZPaillier, bits), (bits - 1) // 32
    packed = [kit.plaintext(secrets.randbits(32 * slots)) for _ in range(count)]
    encryptor, decryptor = kit.encryptor(), kit.decryptor()
    with Timer() as encrypting:
        ciphertexts = list(map(encryptor.encrypt, packed))
    with Timer() as decrypting:
        list(map(decryptor.decrypt, ciphertexts))
    report("sf-heu, packed", encrypting, decrypting, count * slots, ours_us)


if __name__ == "__main__":
    masked_sums(10, 10, rounds=20)
    masked_sums(100, 50, rounds=20)
    masked_sums(100, 50, rounds=20, dropouts=15)
    masked_sums(600, 600, rounds=1)
    for bits in (2048, 3072):
        key = paillier.generate(bits)
        ours_us = our_paillier(key)
        their_phe(key, ours_us)
        if importlib.util.find_spec("heu"):
            their_heu(bits, our_bare_paillier(key))
