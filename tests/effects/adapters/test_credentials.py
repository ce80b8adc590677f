"""Signed-in requests replay although their credentials are redacted and the keys differ."""

import time

import jwt
import pytest
from itsdangerous import BadSignature, TimestampSigner, URLSafeTimedSerializer

from rewound.effects import ShadowHarness
from tests.effects.support import assert_matches, findings, record, text_on_disk

PRODUCTION, LOCAL = "production-key-" + "p" * 32, "local-key-" + "l" * 32


def renew_jwt(key, days=1):
    def body(token):
        try:
            claims = jwt.decode(token, key, algorithms=["HS256"])
        except jwt.InvalidTokenError as error:
            return type(error).__name__
        header = jwt.get_unverified_header(token)
        return claims["sub"], jwt.encode(
            claims | {"exp": int(time.time()) + days * 86400}, key, header["alg"]
        )

    return body


def renew_session(key, days=1):
    def body(token):
        serializer = URLSafeTimedSerializer(key)
        try:
            session, signed_at = serializer.loads(token, max_age=60, return_timestamp=True)
        except BadSignature as error:
            return type(error).__name__
        return session["sub"], signed_at, serializer.dumps(session | {"days": days})

    return body


def renew_signature(key, days=1):
    def body(token):
        signer = TimestampSigner(key)
        try:
            return signer.unsign(token).decode(), signer.sign(f"{days} days")
        except BadSignature as error:
            return type(error).__name__

    return body


KINDS = {
    "jwt": (renew_jwt, lambda key: jwt.encode({"sub": "ann", "api_key": "inner-9Xk2Lm"}, key)),
    "session": (
        renew_session,
        lambda key: URLSafeTimedSerializer(key).dumps({"sub": "ann", "token": "inner-9Xk2Lm"}),
    ),
    "signature": (renew_signature, lambda key: TimestampSigner(key).sign("ann").decode()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_valid_credential_replays_under_another_key_and_a_moved_expiry_is_caught(kind, tmp_path):
    renew, issue = KINDS[kind]
    token = issue(PRODUCTION)
    recording = record(tmp_path, renew(PRODUCTION), token)
    assert not any(secret in text_on_disk(tmp_path) for secret in (token, PRODUCTION, "inner-9Xk2Lm"))
    assert assert_matches(recording, renew(LOCAL)).outcome[0] == "ann"
    assert findings(recording, renew(LOCAL, days=2)) == ["answer-missing"]
    assert "unserved" in findings(recording, lambda token: "ann")


@pytest.mark.parametrize("kind", KINDS)
def test_a_forged_credential_is_rejected_again(kind, tmp_path):
    renew, issue = KINDS[kind]
    recording = record(tmp_path, renew(PRODUCTION), issue(LOCAL))
    assert "Signature" in assert_matches(recording, renew(LOCAL)).outcome


@pytest.mark.parametrize("kind", KINDS)
def test_a_shadow_run_makes_the_real_check(kind):
    renew, issue = KINDS[kind]
    assert ShadowHarness().run(renew(LOCAL), issue(LOCAL)).outcome[0] == "ann"
