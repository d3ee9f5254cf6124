"""Masked sums, and Paillier beside phe and sf-heu."""

import importlib.util
import secrets
import sys
from importlib.metadata import version

import numpy as np
import phe

from benchmarks.inputs import CNN_PARAMETERS
from benchmarks.measure import Clock, duration, table, timed
from wayside.crypto import paillier
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.local import LocalFleet
from wayside.crypto.masking import Masks
from wayside.crypto.packing import PaillierRing


def masked_sums(vehicles, size, rounds, dropouts=0):
    """Every role in one process: encode, mask, add at five RSUs, open and decode."""
    rng, fleet = np.random.default_rng(0), LocalFleet(vehicles)
    update, times = rng.uniform(-1, 1, CNN_PARAMETERS).astype(np.float32), []
    for _ in range(rounds):
        cohort = rng.choice(vehicles, size, replace=False).tolist()
        with Clock() as clock:
            grid = FixedPoint.sized(CNN_PARAMETERS, clip=1.0, cohort=size)
            plan = fleet.plan(cohort, grid)
            values = {vehicle: grid.encode(update) for vehicle in cohort[dropouts:]}
            opened = fleet.sum(plan, values, {vehicle: vehicle % 5 for vehicle in cohort})
            total = grid.decode(opened.total)
        np.testing.assert_allclose(total / len(values), update, atol=grid.step)
        times.append(clock.cpu_s)
    spread = (duration(each) for each in (np.mean(times), times[0], times[-1]))
    return rounds, *spread, f"{opened.sent_bytes[cohort[-1]]:,} bytes"


@table("Cohort", "Rounds", "Mean time", "The first", "The last", "A vehicle sends")
def masks():
    yield 10, *masked_sums(10, 10, rounds=20)
    yield "50 of 100", *masked_sums(100, 50, rounds=20)
    yield "50 of 100, 15 dropping out", *masked_sums(100, 50, rounds=20, dropouts=15)
    yield 600, *masked_sums(600, 600, rounds=1)


def each_of(parameters, *clocks):
    return [duration(clock.cpu_s / parameters) for clock in clocks]


def packed(bits, count):
    """Plaintexts that are full of 32-bit slots, and the parameters that they hold in all."""
    slots = (bits - 1) // 32
    return [secrets.randbits(32 * slots) for _ in range(count)], count * slots


def ours(key):
    """With packing, 27 masks and serialisation, which the peers are spared."""
    grid = FixedPoint.sized(CNN_PARAMETERS, clip=1.0, cohort=50)
    ring, values = PaillierRing(grid, key.public), grid.encode(np.linspace(-1, 1, CNN_PARAMETERS))
    masks = Masks([secrets.token_bytes(32) for _ in range(27)])
    _, first = timed(ring.protect, values, masks)
    payload, encrypting = timed(ring.protect, values, masks)
    opened, decrypting = timed(lambda: ring.unmask(ring.decrypt(key, payload), masks))
    np.testing.assert_array_equal(opened, values)
    size, tables_s = len(payload) / CNN_PARAMETERS, first.cpu_s - encrypting.cpu_s
    return *each_of(CNN_PARAMETERS, encrypting, decrypting), f"{size:.2f}", duration(tables_s)


def our_cipher(key, bits):
    plaintexts, parameters = packed(bits, 400)
    ciphertexts, encrypting = timed(key.public.encrypt, plaintexts)
    return each_of(parameters, encrypting, timed(key.decrypt, ciphertexts)[1])


def their_phe(key, count=100):
    public = phe.PaillierPublicKey(key.public.modulus)
    private = phe.PaillierPrivateKey(public, key.p, key.q)
    ciphertexts, encrypting = timed(list, map(public.encrypt, range(count)))
    _, decrypting = timed(list, map(private.decrypt, ciphertexts))
    return *each_of(count, encrypting, decrypting), -(-public.nsquare.bit_length() // 8)


def their_heu(bits):
    from heu import phe as heu

    kit, (numbers, parameters) = heu.setup(heu.SchemaType.ZPaillier, bits), packed(bits, 200)
    plaintexts = list(map(kit.plaintext, numbers))
    ciphertexts, encrypting = timed(list, map(kit.encryptor().encrypt, plaintexts))
    _, decrypting = timed(list, map(kit.decryptor().decrypt, ciphertexts))
    return each_of(parameters, encrypting, decrypting)


@table("Key bits", "For each parameter", "Encrypt", "Decrypt", "Bytes", "Building tables, once")
def encryption():
    if not importlib.util.find_spec("heu"):
        sys.exit("The strongest peer is missing: pip install sf-heu")
    for bits in (2048, 3072):
        key = paillier.generate(bits)
        yield f"{bits:,}", "Wayside", *ours(key)
        yield "", "Its cipher alone", *our_cipher(key, bits)
        yield "", f"sf-heu {version('sf-heu')}", *their_heu(bits)
        yield "", "`phe`", *their_phe(key)
