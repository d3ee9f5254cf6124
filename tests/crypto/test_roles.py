"""Each role's guards, against messages that are repeated, out of order or altered."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from wayside.crypto import masking, shamir
from wayside.crypto.aggregator import Cloud, add_uploads
from wayside.crypto.errors import OutOfRangeError, ProtocolError, TooFewError
from wayside.crypto.identity import Enrolment, Identity
from wayside.crypto.vehicle import Vehicle
from wayside.crypto.wire import PAYLOAD, Kind, pack, unpack


def edited(walk, kind, message, changes):
    """The message with some parts replaced, or removed where the change is None."""
    parts = unpack(kind, walk.plan.digest, message) | changes
    return pack(kind, walk.plan.digest, {k: part for k, part in parts.items() if part is not None})


def words(plan, upload):
    return np.frombuffer(unpack(Kind.UPLOAD, plan.digest, upload)[PAYLOAD], np.uint32)


def test_uploads_and_even_their_whole_sum_look_uniform(start_walk):
    walk = start_walk(length=20_000)
    uploads = walk.upload()
    for message in (uploads[0], add_uploads(walk.plan, uploads)):
        assert stats.kstest(words(walk.plan, message) / 2**32, "uniform").pvalue > 1e-9


def test_masks_are_never_used_twice(walk):
    [first] = walk.upload([0])
    assert walk.vehicles[0].upload(walk.inboxes[0], walk.values * 2) == first
    with pytest.raises(ProtocolError, match="already joined"):
        walk.vehicles[0].share(walk.plan)
    later = replace(walk.plan, number=8)
    inboxes = Cloud(later, walk.enrolment).relay({v.vehicle: v.share(later) for v in walk.vehicles})
    second = walk.vehicles[0].upload(inboxes[0], walk.values)
    assert (words(later, second) != words(walk.plan, first)).all()


def test_one_kind_of_share_is_revealed_for_each_peer(walk):
    reveals = walk.reveal(range(4))
    inbox = unpack(Kind.INBOX, walk.plan.digest, walk.inboxes[0])
    for owner in range(5):
        holders = enumerate(walk.plan.graph.holders(owner))
        secret = shamir.combine(
            {
                i: unpack(Kind.REVEAL, walk.plan.digest, reveals[v])[owner]
                for i, v in holders
                if v < 4
            }
        )
        is_self = masking.commitment(secret) == inbox[owner][32:64]
        is_pair = masking.mask_key(secret).public_key().public_bytes_raw() == inbox[owner][:32]
        assert (is_self, is_pair) == (owner < 4, owner == 4)
    assert walk.vehicles[0].reveal(b"asked again, about other survivors") == reveals[0]


def test_only_one_of_two_survivor_sets_can_open(walk):
    uploads, other = walk.upload(), walk.another_cloud()
    everyone, all_but_one = walk.cloud.collect(uploads), other.collect(uploads[:4])
    first = walk.sign(everyone, [2, 3, 4])
    second = walk.sign(all_but_one, range(4))
    assert second[2] == first[2]
    with pytest.raises(TooFewError):
        other.confirm(second)
    with pytest.raises(ProtocolError, match="did not sign this view"):
        walk.vehicles[0].reveal(walk.cloud.confirm(first))


def test_vehicles_hold_the_threshold_themselves(walk):
    three_gone = dict.fromkeys([2, 3, 4])
    with pytest.raises(TooFewError):
        walk.vehicles[0].upload(edited(walk, Kind.INBOX, walk.inboxes[0], three_gone), walk.values)
    survivors = walk.cloud.collect(walk.upload())
    with pytest.raises(TooFewError):
        walk.vehicles[0].sign(edited(walk, Kind.SURVIVORS, survivors, three_gone))
    confirmed = walk.cloud.confirm(walk.sign(survivors))
    with pytest.raises(TooFewError):
        walk.vehicles[0].reveal(edited(walk, Kind.SIGNATURES, confirmed, three_gone))


def test_a_survivor_must_have_uploaded_for_the_same_roster(walk):
    walk.inboxes[0] = edited(walk, Kind.INBOX, walk.inboxes[0], {4: None})
    odd, *others = walk.upload()
    signature = unpack(Kind.UPLOAD, walk.plan.digest, odd)[0]
    survivors = edited(walk, Kind.SURVIVORS, walk.cloud.collect(others), {0: signature})
    with pytest.raises(ProtocolError, match="Vehicle 0 did not sign"):
        walk.vehicles[1].sign(survivors)


def test_keys_are_checked_against_the_enrolment(walk):
    stranger = Identity.generate()
    impostor = Vehicle(4, stranger, Enrolment(walk.enrolment.keys | {4: stranger.public}))
    replaced = Cloud(walk.plan, walk.enrolment).relay(walk.shares | {4: impostor.share(walk.plan)})
    genuine = unpack(Kind.INBOX, walk.plan.digest, walk.inboxes[0])[4]
    swapped_key = edited(
        walk, Kind.INBOX, walk.inboxes[0], {4: stranger.public[32:] + genuine[32:]}
    )
    for inbox in (replaced[0], swapped_key):
        with pytest.raises(ProtocolError, match="enrolment"):
            walk.vehicles[0].upload(inbox, walk.values)


def test_steps_come_in_order_and_for_one_plan(walk):
    other_plan = replace(walk.plan, threshold=4)
    with pytest.raises(ProtocolError, match="cannot reveal"):
        walk.vehicles[0].reveal(b"")
    with pytest.raises(ProtocolError, match="other settings"):
        walk.vehicles[0].upload(pack(Kind.INBOX, other_plan.digest, {}), walk.values)
    with pytest.raises(TooFewError):
        walk.cloud.open({})


def test_vehicles_and_the_cloud_may_restart_at_every_step(walk):
    stored = {each.vehicle: each.state() for each in walk.vehicles}

    def restarted(v):
        vehicle = Vehicle(
            v, Identity(walk.identities[v].secret), walk.enrolment, lambda s: stored.update({v: s})
        )
        vehicle.restore(stored[v], walk.plan)
        return vehicle

    assert restarted(0).share(walk.plan) == walk.shares[0]
    uploads = [restarted(v).upload(walk.inboxes[v], walk.values) for v in range(4)]
    assert restarted(0).upload(walk.inboxes[0], -walk.values) == uploads[0]
    survivors = walk.cloud.collect(uploads)
    signatures = {v: restarted(v).sign(survivors) for v in range(4)}
    failover = walk.another_cloud()
    assert failover.collect(uploads) == survivors
    confirmed = failover.confirm(signatures)
    assert failover.open({v: restarted(v).reveal(confirmed) for v in range(4)}).tolist() == [4] * 4


def test_nothing_is_sent_that_could_not_be_stored(walk):
    def full_disk(_):
        raise OSError("no space")

    vehicle = Vehicle(0, walk.identities[0], walk.enrolment, full_disk)
    vehicle.restore(walk.vehicles[0].state(), walk.plan)
    for _ in range(2):
        with pytest.raises(OSError, match="no space"):
            vehicle.upload(walk.inboxes[0], walk.values)


def test_a_garbled_message_is_a_dropout(walk):
    assert walk.another_cloud().relay(walk.shares | {1: b"?"}).keys() == {0, 2, 3, 4}
    assert walk.cloud.open(walk.reveal() | {0: b"?"}).tolist() == [5] * 4


def test_a_repeated_cut_or_unsigned_upload_does_not_spoil_the_sum(walk):
    uploads = walk.upload()
    unsigned = edited(walk, Kind.UPLOAD, uploads[4], {4: bytes(64)})
    at_rsu = add_uploads(walk.plan, [*uploads[:3], uploads[0], uploads[3][:-1]])
    survivors = walk.cloud.collect([at_rsu, uploads[1], unsigned])
    confirmed = walk.cloud.confirm(walk.sign(survivors, range(3)))
    total = walk.cloud.open({v: walk.vehicles[v].reveal(confirmed) for v in range(3)})
    assert (walk.cloud.survivors, total.tolist()) == ((0, 1, 2), [3] * 4)


def test_a_wrong_share_never_gives_a_wrong_sum(walk):
    reveals = walk.reveal(range(3))
    reveals[0] = edited(walk, Kind.REVEAL, reveals[0], {1: shamir.new_secret()})
    with pytest.raises(ProtocolError, match="vehicle 1's secret is wrong"):
        walk.cloud.open(reveals)


def test_an_out_of_range_sum_is_discarded(start_walk):
    walk = start_walk(length=1000)
    uploads = walk.upload()
    uploads[0] = edited(walk, Kind.UPLOAD, uploads[0], {PAYLOAD: bytes(4000)})
    confirmed = walk.cloud.confirm(walk.sign(walk.cloud.collect(uploads)))
    with pytest.raises(OutOfRangeError):
        walk.cloud.open({each.vehicle: each.reveal(confirmed) for each in walk.vehicles})
