"""What an app works out from a secret replays, although the replay has only a stand-in."""

import base64
import hashlib
import hmac
import io
import re
import secrets
import subprocess
import sys
import time

import pyotp
import pytest
import qrcode
import qrcode.image.svg
import segno
import zxcvbn
import zxcvbn_rs_py
from django.utils.http import int_to_base36

from rewound.effects import port
from rewound.effects.secrets.stand_ins import StandIns, is_label
from tests.effects.support import assert_matches, findings, record, replay_cli, text_on_disk, write_app


def in_memory(image, **options):
    image.save(out := io.BytesIO(), **options)
    return out.getvalue()


PICTURES = {
    "svg": lambda text, size: (
        qrcode.make(text, box_size=size, image_factory=qrcode.image.svg.SvgPathImage).to_string().decode()
    ),
    "png": lambda text, size: in_memory(qrcode.make(text, box_size=size)),
    "base64": lambda text, size: base64.b64encode(
        in_memory(segno.make(text), kind="png", scale=size)
    ).decode(),
    "address": lambda text, size: segno.make(text).png_data_uri(scale=size),
    "inline": lambda text, size: segno.make_qr(text).svg_inline(scale=size),
}


@pytest.mark.parametrize("kind", PICTURES)
def test_a_qr_code_of_a_secret_matches_and_is_not_on_the_disk(tmp_path, kind):
    shown = []

    def page(issuer="Shop", size=3):
        shown.append(PICTURES[kind](f"otpauth://totp/{issuer}?secret={secrets.token_hex(16)}", size))
        return f"<p>Scan {shown[-1]} now</p>" if isinstance(shown[-1], str) else shown[-1]

    recording = record(tmp_path, lambda: page())
    text = shown[0] if isinstance(shown[0], str) else base64.b64encode(shown[0]).decode()
    assert text[len(text) // 2 :][:60] not in text_on_disk(tmp_path)
    assert_matches(recording, lambda: page())
    assert findings(recording, lambda: page(issuer="Shed")) == ["answer-missing"]
    assert findings(recording, lambda: page(size=4)) == ["answer-missing"]


def score(password):
    result = zxcvbn.zxcvbn(password)
    return result["score"], result["feedback"]["warning"]


def score_in_rust(password):
    result = zxcvbn_rs_py.zxcvbn(password)
    return int(result.score), str(result.feedback.warning)


@pytest.mark.parametrize("meter", [score, score_in_rust])
def test_a_common_password_is_as_weak_in_a_replay(tmp_path, meter):
    recording = record(tmp_path, lambda password: meter(password), "basketball1")
    assert "basketball" not in text_on_disk(tmp_path)
    assert assert_matches(recording, lambda password: meter(password)).outcome == meter("basketball1")
    assert findings(recording, lambda password: meter(password[:8])) == ["answer-missing"]


SIGN_UP = """
from types import SimpleNamespace
from rewound.effects import Recorder, recorded
from django.conf import settings
settings.configure(USE_I18N=False)
from django.contrib.auth import password_validation as rules

class Common(rules.CommonPasswordValidator):
    def get_error_message(self):
        return "Too common."

def get_field(name):
    return SimpleNamespace(verbose_name=name)

@recorded
def sign_up(name, password):
    user = SimpleNamespace(username="other", email=name, _meta=SimpleNamespace(get_field=get_field))
    try:
        rules.validate_password(password, user, [Common(), rules.UserAttributeSimilarityValidator()])
    except rules.ValidationError as error:
        return error.messages

if __name__ == "__main__":
    with Recorder("recordings"):
        for password in ("basketball1", "Gardener77", "Vh48qLt7-zz"):
            print(sign_up("gardener@example.test", password))
"""


def test_djangos_validators_refuse_the_same_passwords_in_the_apps_own_words(tmp_path):
    def verdicts(*edit):
        write_app(tmp_path, SIGN_UP.replace(*edit))
        return [
            each["verdict"] for each in replay_cli(tmp_path, "recordings", "--app", "app")[1]["recordings"]
        ]

    write_app(tmp_path, SIGN_UP)
    printed = subprocess.run([sys.executable, "-B", "app.py"], cwd=tmp_path, capture_output=True, text=True)
    assert printed.stdout == "['Too common.']\n['The password is too similar to the email.']\nNone\n"
    assert verdicts("", "") == ["matched"] * 3
    assert verdicts("Too common.", "No.") == ["diverged", "matched", "matched"]
    assert verdicts("[Common(), ", "[") == ["diverged"] * 3


def test_the_time_in_djangos_reset_token_is_kept_whatever_its_letters():
    since_2001 = int(time.time()) - 978_307_200
    assert all(is_label(int_to_base36(since_2001 - age)) for age in range(0, 259_200, 97))
    assert not is_label("a31t74")


@pytest.mark.parametrize("size", [32, 64, 256, 512])
def test_a_signature_that_begins_like_a_prefix_comes_out_of_a_decoder_the_same(size):
    def written(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    for number, prefix in enumerate(["", "se_", "Abc_", "abcd-", "ab_cd-"] * 20):
        signature = written(hashlib.shake_128(b"%d" % number).digest(size))
        other = StandIns(b"key").field(prefix + signature[len(prefix) :])
        assert written(base64.urlsafe_b64decode(other + "==")) == other


def test_a_time_in_a_token_can_still_be_read(tmp_path):
    def age(token):
        return int(time.time()) - int(token.split(".")[1], 16) < 60

    signature = hmac.new(b"key", b"7", hashlib.sha256).hexdigest()
    recording = record(tmp_path, age, f"7.{int(time.time()):x}.{signature}")
    assert signature[:16] not in text_on_disk(tmp_path)
    assert assert_matches(recording, age).outcome is True


SEED = "JBSWY3DPEHPK3PXPJBSWY3DPEHPK3PXQ"


@port("db", shadow="stub", reads=True)
def find_user():
    return {"totp_secret": SEED}


@pytest.mark.parametrize("is_right", [True, False])
def test_a_one_time_code_is_checked_as_it_was(tmp_path, is_right):
    def log_in(code, counter=7):
        return pyotp.HOTP(find_user()["totp_secret"]).verify(code, counter=counter)

    recording = record(tmp_path, lambda code: log_in(code), pyotp.HOTP(SEED).at(7 if is_right else 8))
    assert SEED not in text_on_disk(tmp_path)
    assert assert_matches(recording, lambda code: log_in(code)).outcome is is_right
    assert findings(recording, lambda code: log_in(code, 8)) == ["answer-missing"]


def test_a_drawn_code_in_groups_and_a_keys_ending_follow_their_stand_ins(tmp_path):
    shown = []

    def issue():
        code = secrets.token_hex(8).upper()
        key = "".join(secrets.choice(letters) for letters in ["bcdfg", "23456"] * 12)
        shown.append("-".join(code[at : at + 4] for at in range(0, 16, 4)))
        return shown[-1], key, f"ends in {key[-4:]}"

    recording = record(tmp_path, issue)
    assert shown[0] not in text_on_disk(tmp_path)
    assert_matches(recording, issue)


@pytest.mark.parametrize("form", ["acme_live_e7Nzs1ua.{}", "acme_Xk4mr2:{}", "MyApp-{}", "Token_{}"])
def test_a_key_keeps_its_prefix(tmp_path, form):
    prefix, secret = re.match(r".*[_-]", form)[0], "ZtRT9nX1BielEdaY2qSpkZ1aMyxWARnr"
    recording = record(tmp_path, lambda api_key: api_key.startswith(prefix), form.format(secret))
    assert not any(part in text_on_disk(tmp_path) for part in (secret, "e7Nzs1ua", "Xk4mr2"))
    assert_matches(recording, lambda api_key: api_key.startswith(prefix))
