import numpy as np
import safetensors.numpy

from wayside.learning.imitation.curriculum import PRESET_SHARES, draw_stage
from wayside.learning.imitation.lessons import collect, lesson
from wayside.learning.imitation.pupil import Pupil
from wayside.learning.imitation.training import Course, imitate, save
from wayside.policies.baselines import Random
from wayside.policies.learned.placing import Now, Placing
from wayside.policies.learned.policy import WEIGHTS, Learned
from wayside.policies.moves import moves_of
from wayside.policies.planners import Optimizer
from wayside.policies.running import simulate
from wayside.scenario.stage import PRESETS, Stage
from wayside.sim.simulation import Simulation


def test_the_kernel_takes_the_moves_that_pytorch_scores_highest():
    stage, rng = Stage.load("city", {"duration_s": 1}), np.random.default_rng(0)
    pupil, now = Pupil(collect(stage, None, rng, 0), rng), Now.one()
    policy, simulation, used = Learned(pupil.parts()), Simulation(stage, 0), set()
    while (seen := simulation.next_slot()) is not None:
        simulation.act(decision := policy.decide(seen))
        moves = moves_of(decision)
        shown = lesson(Placing.for_slots_like(seen, now), seen, moves)
        scores = pupil.scores(shown).detach().numpy()
        np.testing.assert_allclose(scores[np.arange(len(seen)), moves], scores.max(1), atol=1e-4)
        used.update(moves)
    assert len(used) > 3


def test_a_short_course_comes_close_to_its_teacher(tmp_path):
    course = Course(rounds=2, scenarios_per_round=4, updates_per_round=200)
    save(tmp_path, imitate(course), course)
    stage = Stage.load("city", {"duration_s": 5})
    own, worst, least = (
        simulate(stage, policy).metrics["cost"]
        for policy in (
            Learned(safetensors.numpy.load_file(tmp_path / WEIGHTS)),
            Random(),
            Optimizer(),
        )
    )
    assert (worst - own) / (worst - least) > 0.85


def test_training_sees_only_the_package_s_own_traffic():
    assert all((PRESETS / f"{name}.toml").is_file() for name in PRESET_SHARES)
    rng = np.random.default_rng(0)
    traces = {draw_stage(rng).scenario.mobility.trace for _ in range(8)}
    assert traces == {None, (PRESETS / "city.parquet").resolve()}
