"""Noise, its calibration and the classifier, each beside a peer."""

from functools import partial

import dp_accounting as dp
import numpy as np
import opendp.prelude as opendp
from scipy import stats
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from benchmarks.inputs import CNN_PARAMETERS, labelled
from benchmarks.measure import duration, race, table, timed
from wayside.crypto.randomness import Randomness
from wayside.privacy.accountant import calibrate
from wayside.privacy.classifier import fit
from wayside.privacy.noise import GaussianNoise
from wayside.privacy.sampling import discrete_gaussian

COLUMNS = "Work", "Wayside", "Peer", "Its time", "Times as fast"


def row(work, own_s, peer, peer_s):
    ratio = peer_s / own_s
    return work, duration(own_s), peer, duration(peer_s), f"{ratio:,.{int(ratio < 20)}f}"


def samplers():
    """The mechanism of a CNN's update, and OpenDP drawing 50,000 samples of the same noise."""
    mechanism = GaussianNoise(CNN_PARAMETERS, clip=1.0, noise_multiplier=1.1)
    opendp.enable_features("contrib")
    space = opendp.vector_domain(opendp.atom_domain(T="i64")), opendp.l2_distance(T="i64")
    peer = opendp.m.make_gaussian(*space, scale=mechanism.sigma_steps)
    return mechanism, partial(peer, [0] * 50_000)


def calibration(rate, steps):
    def run(noise):
        step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))
        return dp.SelfComposedDpEvent(step, steps)

    _, own = timed(calibrate, epsilon=1.18, delta=1e-5, sampling_rate=rate, steps=steps)
    _, peer = timed(dp.calibrate_dp_mechanism, dp.pld.PLDAccountant, run, 1.18, 1e-5, tol=1e-3)
    work = f"Calibrate {steps:,} steps at rate {rate:.2g}"
    return row(work, own.cpu_s, "dp-accounting's own search", peer.cpu_s)


@table(*COLUMNS)
def speed():
    (mechanism, sample), rng = samplers(), Randomness()
    peer_s = race(sample, turns=3)[0].cpu_s / 50_000
    for count in (1000, CNN_PARAMETERS, 1_000_000):
        (own,) = race(partial(discrete_gaussian, mechanism.sigma_steps, count, rng), turns=21)
        work = f"A discrete Gaussian sample, {count:,} at a time"
        yield row(work, own.cpu_s / count, "OpenDP", peer_s)
    values, unsafe = np.zeros((5, CNN_PARAMETERS), np.float32), np.random.default_rng()
    own, peer = race(
        lambda: mechanism.add(values, rng),
        lambda: values + unsafe.normal(size=values.shape),
        turns=21,
    )
    work, name = "Encode a value, add noise, decode", "NumPy's insecure floating-point noise"
    yield row(work, own.cpu_s / values.size, name, peer.cpu_s / values.size)
    yield calibration(0.07, 200)
    yield calibration(250 / 60_000, 3600)


@table("Two-sample Kolmogorov–Smirnov test", "D", "p")
def agreement():
    mechanism, sample = samplers()
    test = stats.ks_2samp(discrete_gaussian(mechanism.sigma_steps, 10**6, Randomness()), sample())
    yield "A million samples, and 50,000 of OpenDP's", f"{test.statistic:.4f}", f"{test.pvalue:.2f}"


@table(*COLUMNS)
def classifier():
    features, levels = labelled(1_000_000)
    ours = fit(features[:5000], levels[:5000])
    theirs = QuadraticDiscriminantAnalysis().fit(features[:5000], levels[:5000])
    own, peer = race(lambda: ours.classify(features), lambda: theirs.predict(features))
    work, name = "Classify a million rows of 4 features into 4 levels", "scikit-learn's QDA"
    yield row(work, own.cpu_s, name, peer.cpu_s)
