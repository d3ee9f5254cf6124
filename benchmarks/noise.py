"""Noise, calibration and the classifier, each beside a peer. Times are CPU time."""

import time
from functools import partial

import dp_accounting as dp
import numpy as np
import opendp.prelude as opendp
from scipy import stats
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from wayside.crypto.randomness import Randomness
from wayside.privacy.accountant import calibrate
from wayside.privacy.classifier import fit
from wayside.privacy.noise import GaussianNoise
from wayside.privacy.sampling import discrete_gaussian

PARAMETERS = 25_810


def cpu_s(work, repeats=5):
    """The median CPU time of `work`."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def noise():
    mechanism, rng = GaussianNoise(PARAMETERS, clip=1.0, noise_multiplier=1.1), Randomness()
    opendp.enable_features("contrib")
    space = opendp.vector_domain(opendp.atom_domain(T="i64")), opendp.l2_distance(T="i64")
    peer = partial(opendp.m.make_gaussian(*space, scale=mechanism.sigma_steps), [0] * 50_000)
    peer_rate = 50_000 / cpu_s(peer, 3)
    print(f"OpenDP: {peer_rate:,.0f} samples/s")
    for count in (1000, PARAMETERS, 1_000_000):
        rate = count / cpu_s(partial(discrete_gaussian, mechanism.sigma_steps, count, rng), 21)
        print(f"{count:>9,} at a time: {rate / 1e6:.0f} M samples/s, {rate / peer_rate:,.0f}x")
    values, unsafe = np.zeros((5, PARAMETERS), np.float32), np.random.default_rng()
    ours = cpu_s(lambda: mechanism.add(values, rng), 21)
    floats = cpu_s(lambda: values + unsafe.normal(size=values.shape), 21)
    print(f"Encode, add, decode: {ours / values.size * 1e9:.1f} ns a value")
    print(f"NumPy's insecure floating-point noise: {floats / values.size * 1e9:.1f} ns a value")
    test = stats.ks_2samp(discrete_gaussian(mechanism.sigma_steps, 10**6, rng), peer())
    print(f"Kolmogorov-Smirnov against OpenDP: D = {test.statistic:.4f}, p = {test.pvalue:.2f}")


def calibration():
    for epsilon, rate, steps in ((1.18, 0.07, 200), (1.18, 250 / 60_000, 3600)):

        def run(noise, rate=rate, steps=steps):
            step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))
            return dp.SelfComposedDpEvent(step, steps)

        ours = partial(calibrate, epsilon=epsilon, delta=1e-5, sampling_rate=rate, steps=steps)
        peer = partial(
            dp.calibrate_dp_mechanism, dp.pld.PLDAccountant, run, epsilon, 1e-5, tol=1e-3
        )
        ours_s, peer_s = cpu_s(ours, 1), cpu_s(peer, 1)
        print(f"Calibrating {steps} steps: {ours_s:.2f} s; dp-accounting's search {peer_s:.2f} s")


def classifier():
    rng = np.random.default_rng(0)
    levels = rng.integers(4, size=1_000_000)
    features = rng.normal(size=(len(levels), 4)) + levels[:, None]
    ours = fit(features[:5000], levels[:5000])
    peer = QuadraticDiscriminantAnalysis().fit(features[:5000], levels[:5000])
    ours_s, peer_s = cpu_s(lambda: ours.classify(features)), cpu_s(lambda: peer.predict(features))
    print(f"Classifying 1 M rows: {ours_s:.3f} s; scikit-learn's QDA {peer_s:.3f} s")


if __name__ == "__main__":
    noise()
    calibration()
    classifier()
