import struct

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given
from hypothesis import strategies as st

from wayside.crypto import sealing
from wayside.crypto.certificates import Authority, CertificateError, Role, Trust
from wayside.crypto.errors import ProtocolError

NOW_S = 1.8e9
AUTHORITY = Authority.generate(NOW_S)


def fresh_trust():
    return Trust(AUTHORITY.certificate, AUTHORITY.revocations((), 0, NOW_S))


def holder(role, name):
    key, certificate = AUTHORITY.issue(role, name, NOW_S, life_s=1000)
    return key, fresh_trust().identify(certificate.public_bytes(Encoding.DER), NOW_S)


CAR, THIEF, RSU = holder(Role.VEHICLE, "car"), holder(Role.VEHICLE, "van"), holder(Role.RSU, "ü 1")


def sealed(content=b"data", now_s=NOW_S, trust=None):
    opener = sealing.Opener(*RSU, trust or fresh_trust())
    return opener, *sealing.seal(content, *CAR, RSU[1], opener.session, now_s)


@given(st.binary(), st.binary())
def test_content_and_its_answer_arrive(content, answer):
    opener, envelope, reply_key = sealed(content)
    opened = opener.open(envelope, NOW_S)
    assert (opened.sender, opened.content) == (CAR[1], content)
    assert reply_key.open(opened.reply_key.seal(answer)) == answer


def test_every_byte_is_protected_and_no_cut_is_taken():
    opener, envelope, reply_key = sealed()
    for at, byte in enumerate(envelope):
        for forged in (envelope[:at] + bytes([byte ^ 1]) + envelope[at + 1 :], envelope[:at]):
            with pytest.raises(ProtocolError):
                opener.open(forged, NOW_S)
    reply = opener.open(envelope, NOW_S).reply_key.seal(b"result")
    for at, byte in enumerate(reply):
        for forged in (reply[:at] + bytes([byte ^ 1]) + reply[at + 1 :], reply[:at]):
            with pytest.raises(sealing.AlteredError):
                reply_key.open(forged)


def test_each_envelope_has_its_own_keys():
    (_, one, one_key), (_, other, other_key) = sealed(bytes(64)), sealed(bytes(64))
    assert one[-128:-80] != other[-128:-80]
    with pytest.raises(sealing.AlteredError):
        one_key.open(other_key.seal(b"result"))


def test_another_vehicle_cannot_sign_the_ciphertext_as_its_own():
    opener, envelope, _ = sealed()
    before, rest = envelope[:-64].split(CAR[1].der)
    stolen = before[:-2] + struct.pack("!H", len(THIEF[1].der)) + THIEF[1].der + rest
    with pytest.raises(sealing.AlteredError):
        opener.open(stolen + THIEF[0].sign(sealing._statement(stolen)), NOW_S)


def test_nonces_are_forgotten_only_once_stale_and_a_clock_set_back_revives_none():
    opener, envelope, _ = sealed(now_s=NOW_S + sealing.FRESH_S)
    opener.open(envelope, NOW_S)
    with pytest.raises(sealing.ReplayedError):
        opener.open(envelope, NOW_S + 2 * sealing.FRESH_S)
    for now_s in (NOW_S + 2 * sealing.FRESH_S + 1, NOW_S):
        with pytest.raises(sealing.StaleError):
            opener.open(envelope, now_s)
    assert not opener._nonces


def test_a_signer_must_be_in_date():
    opener, envelope, _ = sealed(now_s=NOW_S + 1001)
    with pytest.raises(CertificateError, match="expired"):
        opener.open(envelope, NOW_S + 1001)


def test_revocations_come_only_from_the_authority_and_never_roll_back():
    trust = fresh_trust()
    with pytest.raises(CertificateError, match="not the authority's"):
        trust.adopt(Authority.generate(NOW_S).revocations((), 9, NOW_S))
    assert trust.adopt(AUTHORITY.revocations([CAR[1].serial], 2, NOW_S))
    assert not trust.adopt(AUTHORITY.revocations((), 1, NOW_S))
    opener, envelope, _ = sealed(trust=trust)
    with pytest.raises(CertificateError, match="revoked"):
        opener.open(envelope, NOW_S)
