"""An app's own checks of passwords, keys and signatures replay under other keys, and a broken one is caught."""

import base64
import hashlib
import hmac
import io
import json
import pickle
import random
import secrets
import string
import struct

import argon2
import bcrypt
import pytest
from cryptography.fernet import Fernet
from django.core.signing import Signer
from jwcrypto import jwk, jwt
from passlib.context import CryptContext
from pwdlib import PasswordHash
from pwdlib.hashers.argon2 import Argon2Hasher
from werkzeug import security

from rewound.effects import Recorder, port, recorded
from rewound.effects.secrets.blame import stand_in_involved
from tests.effects.faults import survive_every_fault
from tests.effects.support import assert_matches, findings, record, recordings_in, text_on_disk

PRODUCTION, LOCAL = b"whsec_Yc6nR3wKp85TdLq2VxHb9MfZ", b"dev"
PASSWORD, KEY = "hunter2-Hunter2", "acme_live_Zq81mNb72KdPw03LxYt54RsA"


@port("db", shadow="stub")
def store(**row):
    return None


def by_hand(password, salt=None):
    salt = salt or secrets.token_hex(8)
    return f"pbkdf2$10${salt}${hashlib.pbkdf2_hmac('sha256', password.encode(), salt.encode(), 10).hex()}"


def argon2_verify(password, stored):
    try:
        return ARGON2.verify(stored, password) and not ARGON2.check_needs_rehash(stored)
    except argon2.exceptions.VerifyMismatchError:
        return False


def passlib(scheme, **costs):
    context = CryptContext([scheme], **{f"{scheme}__{name}": cost for name, cost in costs.items()})
    return context.hash, lambda password, stored: context.verify_and_update(password, stored) == (True, None)


ARGON2, PWDLIB = argon2.PasswordHasher(1, 64, 1), PasswordHash([Argon2Hasher(1, 64, 1)])
HASHERS = {
    "werkzeug": (
        lambda password: security.generate_password_hash(password, "pbkdf2:sha256:10"),
        lambda password, stored: security.check_password_hash(stored, password),
    ),
    "argon2": (lambda password: ARGON2.hash(password), argon2_verify),
    "bcrypt": (
        lambda password: bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode(),
        lambda password, stored: bcrypt.checkpw(password.encode(), stored.encode()),
    ),
    "passlib pbkdf2": passlib("pbkdf2_sha256", rounds=10),
    "passlib crypt": passlib("sha512_crypt", rounds=1000),
    "pwdlib": (PWDLIB.hash, PWDLIB.verify),
    "pbkdf2": (by_hand, lambda password, stored: by_hand(password, stored.split("$")[2]) == stored),
    "sha256": (
        lambda password: hashlib.sha256(password.encode()).hexdigest(),
        lambda password, stored: hashlib.new("sha256", password.encode()).hexdigest() == stored,
    ),
}


@pytest.mark.parametrize("kind", HASHERS)
def test_signing_up_and_in_replay_and_hashing_the_wrong_thing_is_caught(kind, tmp_path):
    make, verify = HASHERS[kind]
    stored = make(PASSWORD)
    load = port("db", shadow="stub", operation="load")(lambda: {"hashed": stored})

    def sign_in(name, password):
        return verify(password, load()["hashed"])

    signed_up = record(tmp_path, lambda name, password: store(hashed=make(password)), "annabel", PASSWORD)
    assert_matches(signed_up, lambda name, password: store(hashed=make(password)))
    assert findings(signed_up, lambda name, password: store(hashed=make(name)))
    signed_in = record(tmp_path, sign_in, "annabel", PASSWORD)
    assert assert_matches(signed_in, sign_in).outcome is True
    assert findings(signed_in, lambda name, password: sign_in(password, name))
    assert findings(signed_in, lambda name, password: bool(load()))
    assert PASSWORD not in text_on_disk(tmp_path) and stored[-16:] not in text_on_disk(tmp_path)
    assert assert_matches(record(tmp_path, sign_in, "annabel", "wrong-guess"), sign_in).outcome is False


def github(key, body):
    return "sha256=" + hmac.new(key, body, hashlib.sha256).hexdigest()


def stripe(key, body, header="t=1798913425,"):
    at = header.split(",")[0].removeprefix("t=")
    return f"t={int(at)},v1={hmac.digest(key, b'%s.%s' % (at.encode(), body), 'sha256').hex()}"


def shopify(key, body):
    signer = hmac.new(key, digestmod=lambda data=b"": hashlib.sha256(data))
    signer.update(body)
    return base64.b64encode(signer.copy().digest()).decode()


@pytest.mark.parametrize("sign", [github, stripe, shopify])
@pytest.mark.parametrize("equal", [lambda a, b: hmac.compare_digest(a, b), str.__eq__], ids=["digest", "=="])
def test_a_webhook_verifies_under_another_key_and_a_dropped_check_is_caught(sign, equal, tmp_path):
    def hook(key, cut=None):
        return lambda body, signature: equal(
            sign(key, body[:cut], *[signature] * (sign is stripe)), signature
        )

    body = json.dumps({"event": "paid", "client_secret": "pi_3Xk2Lm9Xk2Lm"}).encode()
    recording = record(tmp_path, hook(PRODUCTION), body, signature := sign(PRODUCTION, body))
    assert not any(
        text in text_on_disk(tmp_path) for text in (signature[-20:], PRODUCTION.decode(), "3Xk2Lm")
    )
    assert assert_matches(recording, hook(LOCAL)).outcome is True
    assert "outcome" in findings(recording, hook(LOCAL, cut=-1))
    assert set(findings(recording, lambda body, signature: True)) == {"unserved"}
    forged = record(tmp_path, hook(PRODUCTION), body, sign(b"guess", body))
    assert assert_matches(forged, hook(LOCAL)).outcome is False


def test_signing_the_wrong_text_is_caught(tmp_path):
    recording = record(tmp_path, lambda: store(signature=github(PRODUCTION, b"amount=5")))
    assert_matches(recording, lambda: store(signature=github(LOCAL, b"amount=5")))
    assert findings(recording, lambda: store(signature=github(LOCAL, b"amount=6"))) == ["answer-missing"]


def test_the_words_of_a_signed_address_are_no_secrets(tmp_path):
    def link(key, address="https://shopping.example/help/returns"):
        return lambda: Signer(key=key, fallback_keys=["old"]).sign(address)

    recording = record(tmp_path, link(PRODUCTION))
    assert link(PRODUCTION)().rpartition(":")[2] not in text_on_disk(tmp_path)
    assert_matches(recording, link(LOCAL))
    assert findings(recording, link(LOCAL, "https://shopping.example/help/refunds")) == ["answer-missing"]


LOOKUPS = {
    "prefix": lambda key: key.startswith("acme_live_") and len(key),
    "hash": lambda key: store(found_by=hashlib.sha256(key.encode()).hexdigest()),
    "keyed hash": lambda key: store(found_by=hmac.new(PRODUCTION, key.encode(), "sha1").hexdigest()),
    "beginning": lambda key: store(found_by=key[:16]),
    "last part": lambda key: store(found_by="key:" + key.rpartition("_")[2]),
    "lower case": lambda key: store(found_by=key.lower()),
    "hash in settings": lambda key: hashlib.sha256(key.encode()).digest() == KEY_HASH,
}
KEY_HASH = hashlib.sha256(KEY.encode()).digest()


@pytest.mark.parametrize("kind", LOOKUPS)
def test_an_api_key_is_looked_up_as_it_was(kind, tmp_path):
    recording = record(tmp_path, lambda api_key: LOOKUPS[kind](api_key), KEY)
    assert "zq81mn" not in text_on_disk(tmp_path).lower()
    assert_matches(recording, lambda api_key: LOOKUPS[kind](api_key))
    assert findings(recording, lambda api_key: LOOKUPS[kind]("x" + api_key[:-1]))


def test_a_key_that_equalled_a_configured_one_equals_the_local_one(tmp_path):
    recording = record(tmp_path, lambda given: secrets.compare_digest(given, KEY), KEY)
    assert "Zq81mN" not in text_on_disk(tmp_path)
    assert_matches(recording, lambda given: secrets.compare_digest(given, "local"))
    assert findings(recording, lambda given: secrets.compare_digest(given, ""))
    assert findings(recording, lambda given: True) == ["unserved"]


def test_a_time_based_code_is_accepted_again(tmp_path):
    def code(seed, step=7):
        digest = hmac.digest(base64.b32decode(seed), struct.pack(">Q", step), "sha1")
        return f"{int.from_bytes(digest[3:7]) % 10**6:06}"

    def body(totp_secret, otp):
        return hmac.compare_digest(code(totp_secret), otp)

    recording = record(tmp_path, body, seed := "JBSWY3DPEHPK3PXPJBSWY3DP", code(seed))
    assert seed not in text_on_disk(tmp_path)
    assert assert_matches(recording, body).outcome is True


DERIVED = {
    "lower case": lambda: secrets.token_urlsafe(16).lower(),
    "base32": lambda: base64.b32encode(secrets.token_bytes(10)).decode(),
    "cut short": lambda: "k_" + secrets.token_urlsafe(32)[:20],
    "short": lambda: secrets.token_hex(3).upper(),
    "hashed": lambda: hashlib.sha1(secrets.token_bytes(64)).hexdigest(),
    "in groups": lambda: "-".join("".join(secrets.choice("BCDFGHJKMP") for _ in range(4)) for _ in range(3)),
    "digits": lambda: "".join(secrets.choice(string.digits) for _ in range(6)),
    "padded": lambda: f"{secrets.randbelow(10**6):06}",
    "offset": lambda: str(100_000 + secrets.randbelow(900_000)),
}


@pytest.mark.parametrize("kind", DERIVED)
def test_what_is_made_of_a_random_token_replays_and_is_not_on_disk(kind, tmp_path):
    made = []

    def body():
        made.append(DERIVED[kind]())
        store(text=f"Your code is {made[-1]}.")

    recording = record(tmp_path, body)
    assert made[0] not in text_on_disk(tmp_path)
    assert_matches(recording, body)
    assert findings(recording, lambda: store(text=f"Your code is {made[0]}.")) == ["answer-missing"]


def test_a_secret_has_one_stand_in_in_all_recordings_and_stays_known(tmp_path):
    with Recorder(tmp_path) as recorder:
        token = recorded(lambda: secrets.token_urlsafe())()
        recorder.flush()
        recorded(lambda path: None)(f"/invite/{token}")
        recorded(lambda password: password)(PASSWORD)
        recorded(lambda password: password)(PASSWORD)
    issued, used, first, second = recordings_in(tmp_path)
    assert used.invocation.input["args"]["path"] == f"/invite/{issued.outcome.returned}"
    assert first.outcome == second.outcome and token not in text_on_disk(tmp_path)
    assert stand_in_involved(used, f"KeyError: {issued.outcome.returned!r}") == issued.outcome.returned
    assert stand_in_involved(used, {"error": "no such invitation"}) is None


def test_jwcrypto_and_fernet_replay_under_other_keys(tmp_path):
    def renew(signing, fernet, role="user"):
        def body(token, stored):
            claims = json.loads(jwt.JWT(jwt=token, key=signing).claims)
            renewed = jwt.JWT({"alg": "ES256"}, claims | {"role": role})
            renewed.make_signed_token(signing)
            return renewed.serialize(), fernet.encrypt(fernet.decrypt(stored))

        return body

    production, local = (
        (jwk.JWK.generate(kty="EC", crv="P-256"), Fernet(Fernet.generate_key())) for _ in range(2)
    )
    token = jwt.JWT({"alg": "ES256"}, {"sub": "ann", "api_key": KEY})
    token.make_signed_token(production[0])
    recording = record(
        tmp_path, renew(*production), token.serialize(), production[1].encrypt(PASSWORD.encode())
    )
    assert not any(
        text in text_on_disk(tmp_path) for text in (*token.serialize().split(".")[1:], KEY, PASSWORD)
    )
    assert_matches(recording, renew(*local))
    assert findings(recording, renew(*local, role="admin")) == ["answer-missing"]


def test_half_a_hash_in_a_claim_replays_where_it_is_spelled_as_the_whole_hash_begins(tmp_path):
    key = jwk.JWK.generate(kty="EC", crv="P-256")

    def identify(access_token):
        half = hashlib.sha256(access_token.encode()).digest()[:16]
        token = jwt.JWT({"alg": "ES256"}, {"at_hash": base64.urlsafe_b64encode(half).decode().rstrip("=")})
        token.make_signed_token(key)
        return {"id_token": token.serialize()}

    tokens = (f"{KEY}{number}" for number in range(100))
    for token in (each for each in tokens if hashlib.sha256(each.encode()).digest()[16] < 16):
        assert_matches(record(tmp_path, identify, token), identify)


def test_an_id_token_that_arrives_still_holds_the_hash_of_its_access_token(tmp_path):
    key = jwk.JWK.generate(kty="EC", crv="P-256")

    def at_hash(text):
        return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()[:16]).decode().rstrip("=")

    def sign_in(access_token, id_token):
        return json.loads(jwt.JWT(jwt=id_token, key=key).claims)["at_hash"] == at_hash(access_token)

    for hashed in (KEY, "another token"):
        token = jwt.JWT({"alg": "ES256"}, {"at_hash": at_hash(hashed)})
        token.make_signed_token(key)
        recording = record(tmp_path, sign_in, KEY, token.serialize())
        assert assert_matches(recording, sign_in).outcome is (hashed == KEY)


def hashing():
    hasher = hashlib.sha256(b"a", usedforsecurity=False)
    hasher.update(memoryview(b"b"))
    signer = hmac.new(b"k", b"a", hashlib.sha256)
    with pytest.raises(TypeError):
        hasher.update("text")
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(hasher)
    return [
        isinstance(hasher, REAL_HASH) and pickle.loads(pickle.dumps(hashlib.sha256)) == hashlib.sha256,
        (hasher.copy().hexdigest(), hasher.name, hasher.block_size, signer.name, signer.copy().hexdigest()),
        hashlib.file_digest(io.BytesIO(b"a" * 300_000), "md5").digest(),
        hashlib.shake_128(b"a").hexdigest(4),
        hmac.digest(b"k", b"a", hashlib.sha1),
        hashlib.scrypt(b"password", salt=b"salt", n=2, r=1, p=1),
        hmac.compare_digest("a", "a"),
    ]


REAL_HASH = hashlib.sha256().__class__


def test_hashing_gives_what_it_did_whatever_goes_wrong_in_recording(tmp_path):
    expected, seen = hashing(), []
    survive_every_fault(tmp_path, lambda: seen.append(hashing()))
    assert all(result == expected for result in seen)


def test_a_signature_by_a_derived_key_replays(tmp_path):
    def signing(key, region=b"eu"):
        def body():
            derived = hmac.digest(hmac.digest(key, b"20270102", "sha256"), region, "sha256")
            store(signature=hmac.digest(derived, hashlib.sha256(b"PUT /a").digest(), "sha256").hex())

        return body

    recording = record(tmp_path, signing(PRODUCTION))
    assert_matches(recording, signing(LOCAL))
    assert findings(recording, signing(LOCAL, b"us")) == ["answer-missing"]


def test_blake2_of_the_wrong_thing_is_caught_and_its_classes_stay_classes(tmp_path):
    def hashing(at):
        def body(name, password):
            hasher = hashlib.blake2b((name, password)[at].encode(), digest_size=hashlib.blake2b.SALT_SIZE)
            assert isinstance(hasher, hashlib.blake2b)
            store(password_hash=hasher.hexdigest())

        return body

    recording = record(tmp_path, hashing(1), "annabel", PASSWORD)
    assert_matches(recording, hashing(1))
    assert findings(recording, hashing(0))


def test_hashing_other_text_with_a_configured_secret_is_caught(tmp_path, monkeypatch):
    def signing(cents, secret):
        monkeypatch.setenv("PAY_SECRET", secret)
        return lambda: store(signature=hashlib.sha256(f"{cents}|{secret}|eur".encode()).hexdigest())

    recording = record(tmp_path, signing(10, KEY))
    assert_matches(recording, signing(10, "dev"))
    assert findings(recording, signing(99, "dev")) == ["unserved"]


def test_a_constant_in_place_of_a_code_from_random_is_caught(tmp_path):
    recording = record(tmp_path, body := lambda: store(otp="".join(random.choices(string.digits, k=6))))
    assert_matches(recording, body)
    assert findings(recording, lambda: store(otp="123456")) == ["unserved"]
