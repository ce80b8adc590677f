from collections import Counter

from examples.shop import rig
from tests.effects.support import replay_cli

TIGHTER = "gcra 1/1h burst=3"


def test_vanished_charges_equal_those_of_really_running_the_tighter_limit(tmp_path):
    def really_run(name, **limit):
        (folder := tmp_path / name).mkdir()
        with rig.outside_world() as world:
            settings = world.settings | {"DATABASE_URL": "sqlite:///shop.db", **limit}
            with rig.running_shop(folder, settings) as port:
                statuses = Counter(rig.send(port, rig.traffic(60, customers=8), at_once=1))
        # A declined card is a call to the payment server too.
        return statuses, len(world.charges) + statuses[402], len(world.mails), settings

    _, charges, mails, settings = really_run("today")
    statuses, fewer_charges, fewer_mails, _ = really_run("tighter", SHOP_LIMIT=TIGHTER)

    options = ["--app", "shop:app", "--policy", f"api={TIGHTER}"]
    status, document = replay_cli(rig.HERE, tmp_path / "today" / "recordings", *options, env=settings)
    found = document["policy"]
    vanished = Counter({name.split()[0]: count for name, count in found["effects_not_made"].items()})
    assert status == 1
    assert sum(each["count"] for each in found["responses"] if each["after"] == "429") == statuses[429] > 20
    assert (vanished["http.POST"], vanished["smtp.send"]) == (charges - fewer_charges, mails - fewer_mails)
