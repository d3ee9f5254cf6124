"""Putting a run on its ledger: what vehicles check, what RSUs sign, and who is credited."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from wayside.federation.aggregation import Verdict
from wayside.federation.checkpoint import Checkpoint
from wayside.federation.guarantee import guarantee
from wayside.federation.job import Defence
from wayside.federation.played import Progress, Round
from wayside.federation.rounds import Federation
from wayside.ledger.founding import RunFacts
from wayside.ledger.recorder import Credit, Recorder
from wayside.progress import stderr


class Recording:
    """A run's ledger, started or resumed inside its checkpoint."""

    def __init__(self, federation: Federation, checkpoint: Checkpoint, progress: Progress) -> None:
        self._checkpoint = checkpoint
        self._federation, self._serialize = federation, federation.network.serialize
        job = federation.job
        facts = RunFacts(
            first_model=self._serialize(federation.start().cloud.weights),
            vehicles=len(progress.turns),
            rsus=job.fleet.rsus,
            rounds=federation.recipe.rounds,
            epsilon_limit=job.privacy.limit,
            acceptance=acceptance_rule(job.defence),
            guarantee=guarantee(job, job.privacy.limit),
        )
        self._recorder = Recorder(job.ledger, checkpoint.ledger_folder, facts, progress.rounds)
        stderr.print(f"The ledger's validators: {','.join(self._recorder.terms.validators)}")
        try:
            self._admit(progress)
        except BaseException:
            self.close()
            raise

    def save(self, played: Round, row: Mapping[str, Any]) -> None:
        """Record a round around its checkpoint, so that a kill neither loses nor repeats it."""
        self._seal(played)
        self._checkpoint.save(played.after, row)
        self._recorder.commit()
        self._admit(played.after)

    def finish(self, progress: Progress, out: Path) -> dict[str, Any]:
        """Close the ledger with the run's result, which the signers checked round by round."""
        model = self._serialize(progress.cloud.result)
        self._recorder.finish(model, self._federation.allowance.epsilon(), lambda: model)
        return self._recorder.export(out)

    def close(self) -> None:
        self._recorder.close()

    def _admit(self, progress: Progress) -> None:
        """Before a round: vehicles check their model, and the revoked ones are left out."""
        if not self._recorder.closed:
            self._recorder.check_model(self._serialize(progress.cloud.weights))
        self._federation.barred[list(self._recorder.revoked())] = True

    def _seal(self, played: Round) -> None:
        model = self._serialize(played.after.cloud.weights)

        def aggregate() -> bytes | None:
            """One RSU's own pass over the evidence. Equal weights give equal bytes."""
            state, verdicts = self._federation.cloud.advance(played.before.cloud, played.evidence)
            claimed = played.after.cloud
            same = torch.equal(state.weights, claimed.weights) and torch.equal(
                state.result, claimed.result
            )
            direct = self._federation.recipe.edge_rounds == 1
            return model if same and _credited_rightly(played, verdicts, direct) else None

        self._recorder.seal(
            model, self._federation.allowance.epsilon(), _credits(played), aggregate
        )


def acceptance_rule(defence: Defence) -> str:
    """The job's defences, in the words that the ledger's terms hold."""
    tests = ["it is finite"]
    if defence.check_length:
        tests.append("it is no longer than honest clipping and noise can make it")
    if defence.scoring:
        tests.append("it does no clear harm on the validation set")
    if math.isfinite(defence.max_step):
        tests.append(f"the round's step is at most {defence.max_step:g} long")
    return f"An opened sum is accepted if {', and '.join(tests)}."


def _credited_rightly(played: Round, verdicts: Sequence[Verdict], direct: bool) -> bool:
    """Whether the contributions bear the verdicts out. After edge rounds, only RSUs' sums are."""
    verdict_of = {
        vehicle: verdict
        for opened, verdict in zip(played.evidence.sums, verdicts, strict=True)
        for vehicle in opened.vehicles
    }
    if direct:
        credited = {
            each.vehicle: Verdict(each.accepted, each.score) for each in played.contributions
        }
        return credited == verdict_of
    taken = {vehicle for vehicle, verdict in verdict_of.items() if verdict.accepted}
    return taken == {each.vehicle for each in played.contributions if each.accepted}


def _credits(played: Round) -> list[Credit]:
    """One contribution for each vehicle, however many edge rounds it took part in."""
    digests: defaultdict[int, bytes] = defaultdict(bytes)
    for opened in played.opened:
        digest = hashlib.sha256(opened.total.numpy().data).digest()
        for vehicle in opened.vehicles:
            digests[vehicle] += digest
    parts = defaultdict(list)
    for each in played.contributions:
        parts[each.vehicle].append(each)
    credits = []
    for vehicle, own in parts.items():
        accepted = [each for each in own if each.accepted]
        scores = [each.score for each in accepted or own if each.score is not None]
        score = sum(scores) if scores else None
        credits.append(Credit(vehicle, own[0].rsu, bool(accepted), score, digests[vehicle]))
    return credits
