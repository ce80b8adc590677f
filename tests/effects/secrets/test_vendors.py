"""A vendor's key is masked wherever it stands, and a name that merely begins like one is not."""

import random
import string

import pytest

from rewound.effects.secrets import vendors
from rewound.effects.secrets.masking import Masker

RANDOM = "".join(random.Random(7).choices(string.ascii_letters + string.digits, k=64))
KEYS = [prefix + RANDOM[:40] for prefix in (*vendors.SURE, *vendors.LIKELY_PREFIXES)] + [
    f"SG.{RANDOM[42:]}.{RANDOM[:40]}",
    f"{RANDOM[50:]}.atlasv1.{RANDOM[40:60]}{RANDOM[:40]}",
    f"abc8Q~{RANDOM[6:40]}",
    f"https://hooks.slack.com/triggers/T0AB12CD3/1234567890/{RANDOM[:40]}",
    f"https://acme.webhook.office.com/webhookb2/x/IncomingWebhook/{RANDOM[:40]}/y",
]


def test_each_vendors_key_is_masked_in_a_sentence():
    assert [key for key in KEYS if RANDOM[28:40] in Masker().mask(f"Use {key}. Then stop.")] == []
    assert Masker().mask(f"Use hf_{RANDOM}. Then stop.") == "Use <configured-secret:1>. Then stop."


@pytest.mark.parametrize(
    "name",
    [
        "npm_config_registry_mirror_url",
        "API-Gateway-Response-Time",
        "v1.0-release-candidate-2",
        "pat.smith@example.com",
    ],
)
def test_a_name_that_begins_like_a_key_stays(name):
    assert Masker().mask(name) == name
