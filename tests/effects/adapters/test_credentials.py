"""Signed-in requests replay although their credentials are redacted and the keys differ."""

import time
from base64 import urlsafe_b64encode

import jwt
import pytest
from cryptography.fernet import Fernet
from django.core.signing import Signer
from itsdangerous import BadSignature, TimestampSigner, URLSafeTimedSerializer

from rewound.effects import ShadowHarness
from tests.effects.support import assert_matches, findings, record, replay, text_on_disk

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


SIGNERS = {
    "jwt": lambda key: jwt.encode({"sub": "ann"}, key),
    "itsdangerous": lambda key: URLSafeTimedSerializer(key).dumps({"sub": "ann"}),
    "django": lambda key: Signer(key=key, fallback_keys=[key]).sign("ann"),
    "fernet": lambda key: Fernet(key).encrypt(b"ann"),
}
ACCESS, REFRESH, OTHER = (urlsafe_b64encode(letter * 32).decode() for letter in (b"a", b"r", b"o"))


@pytest.mark.parametrize("kind", SIGNERS)
def test_signing_with_another_setting_s_key_is_a_difference(kind, tmp_path, monkeypatch):
    sign = SIGNERS[kind]
    monkeypatch.setenv("ACCESS_SECRET", ACCESS)
    recording = record(tmp_path, lambda: sign(ACCESS))
    assert ACCESS[:20] not in text_on_disk(tmp_path)
    monkeypatch.setenv("ACCESS_SECRET", OTHER)
    assert_matches(recording, lambda: sign(OTHER))
    (refusal,) = replay(recording, lambda: sign(REFRESH)).refusals
    assert "$ACCESS_SECRET" in refusal.message and REFRESH[:20] not in refusal.message
    monkeypatch.delenv("ACCESS_SECRET")
    assert_matches(recording, lambda: sign(REFRESH))


@pytest.mark.parametrize("kind", SIGNERS)
def test_keys_without_a_name_must_not_be_mixed_up(kind, tmp_path):
    def signing(*keys):
        return lambda: [SIGNERS[kind](key) for key in keys]

    recording = record(tmp_path, signing(ACCESS, REFRESH, ACCESS))
    assert_matches(recording, signing(OTHER, ACCESS, OTHER))
    assert findings(recording, signing(OTHER, ACCESS, ACCESS)) == ["answer-missing"]
    assert findings(recording, signing(OTHER, OTHER, OTHER)) == ["answer-missing"]


@pytest.mark.parametrize(
    "sign",
    [
        lambda key, salt: URLSafeTimedSerializer(key, salt).dumps("ann"),
        lambda key, salt: URLSafeTimedSerializer(key).dumps("ann", salt=salt),
        lambda key, salt: Signer(key=key, salt=salt, fallback_keys=[key]).sign_object("ann"),
    ],
)
def test_another_salt_is_a_difference_and_a_random_one_is_not_written(sign, tmp_path):
    recording = record(tmp_path, lambda: sign("weak key", "reset"))
    assert_matches(recording, lambda: sign(LOCAL, "reset"))
    assert findings(recording, lambda: sign(LOCAL, "invite")) == ["answer-missing"]
    recording = record(tmp_path, lambda: sign(PRODUCTION, "Zq81mNb72KdPw03LxYt54RsA"))
    assert_matches(recording, lambda: sign(LOCAL, "dev"))
    assert "weak key" not in text_on_disk(tmp_path) and "Zq81mNb7" not in text_on_disk(tmp_path)


@pytest.mark.parametrize("is_named", [True, False])
def test_a_key_that_loses_a_part_is_a_difference(is_named, tmp_path, monkeypatch):
    def signing(key, keep=None):
        monkeypatch.setenv("SECRET_KEY", key if is_named else "unused")
        return lambda password_hash: SIGNERS["itsdangerous"](key + password_hash[:keep])

    recording = record(
        tmp_path, signing(PRODUCTION), "scrypt:32768:8:1$Zq81mNb72KdPw03L$9f8e7d6c5b4a39281706f5e4"
    )
    assert PRODUCTION not in text_on_disk(tmp_path)
    assert_matches(recording, signing("dev"))
    assert findings(recording, signing("dev", 0)) == ["answer-missing"]
