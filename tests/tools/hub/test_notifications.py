"""Notifications, through Apprise to a webhook on loopback."""

import pytest

from rig.hub import PICTURE, Phone, alert, start_hub, status
from rig.site import offramp, wait_for


@pytest.fixture
def phone(site):
    return Phone(site)


def test_chosen_alerts_come_with_their_picture_and_wait_out_a_cooldown(site, broker, probe, phone):
    quick = Phone(site)
    tables = phone.table('labels = ["Person", "deer"]\ngateways = "gw*"')
    start_hub(site, broker, tables + quick.table("cooldown_s = 1\npictures = false\nlabels = 'person'", "quick"))
    for _ in range(2):
        probe.send(*alert(1))
    first = phone.message("person at gate (gw)")
    assert first["pictures"] == [PICTURE] and "96% sure" in first["message"]
    assert quick.message("person")["pictures"] == []
    probe.send(*alert(2)), probe.send(*alert(3, label="vehicle")), probe.send(*alert(4, "barn", "deer"))
    probe.send(*alert(5, label="deer", source="a\r\nBcc: b"))
    phone.message("deer")
    assert phone.titles() == ["person at gate (gw)", "deer at a  Bcc: b (gw)"]
    wait_for(lambda: quick.titles() == ["person at gate (gw)"] * 2)


def test_a_storm_becomes_one_summary_and_is_retried_through_a_restart(site, broker, probe, phone):
    other = Phone(site)
    phone.takes = lambda _: False
    hub = start_hub(site, broker, phone.table() + other.table("labels = 'fox'", "other"))
    for n in range(300):
        probe.send(*alert(n, "flood" if n < 250 else f"gw-{n}", source=str(n // 2)))
    probe.send(*alert("last", label="fox"))
    other.message("fox")  # a failing service delays no other
    wait_for(lambda: "does not take notifications" in hub.text())
    assert "secret-path" not in hub.text() + hub.process.output()
    tried = offramp("hub", "notify", "-c", site.folder / "hub.toml")
    assert (tried.returncode, tried.stderr) == (1, "not sent to phone\n") and "503" in tried.stdout

    hub.process.kill()
    phone.takes = lambda _: True
    hub.restart()
    summary = phone.message("301 alerts from 52 machines")
    assert summary["pictures"] == [PICTURE]
    assert "(flood) (2 times)" in summary["message"] and "(gw-250)" in summary["message"]
    assert len(phone.messages) == 1


def test_a_steady_storm_gets_five_messages_and_then_summaries(site, broker, probe, phone):
    hub = start_hub(site, broker, phone.table("storm_s = 3600"))
    for n in range(5):
        probe.send(*alert(n, f"gw-{n}"))
        phone.message(f"gw-{n}")
    for n in range(5, 30):
        probe.send(*alert(n, f"gw-{n}"))
    wait_for(lambda: hub.alerts("gateway=gw-29"))
    hub.process.stop(), hub.restart()  # in place of waiting for the hour
    phone.message("25 alerts")
    assert len(phone.messages) == 6


def test_the_text_goes_alone_to_a_service_that_refuses_pictures(site, broker, probe, phone):
    phone.takes = lambda message: not message["pictures"]
    start_hub(site, broker, phone.table())
    probe.send(*alert(1))
    assert phone.message("person")["pictures"] == []


def test_a_silent_gateway_and_an_alarm_are_told_once_and_so_is_their_end(site, broker, probe, phone):
    probe.send(*status("stale"), retain=True)  # as a broker keeps it for a gateway that died while the broker was down
    probe.client.message_callback_add("offramp/fleet/call", lambda *_: probe.send(*status("quiet"), retain=True))
    probe.send(*status("quiet"), retain=True).wait_for_publish()
    hub = start_hub(site, broker, phone.table("cooldown_s = 0\nstorm_s = 0.1"), top="alarm_after_s = 1")
    probe.send(*status("blind", alarms={"camera gate": "it is covered"}))
    probe.send(*status("gone", online=False, alarms={"uplink": "it was down"}))
    assert phone.message("blind: alarm: camera gate")["message"] == "it is covered"
    phone.message("gone is silent"), phone.message("stale is silent")
    probe.send(*status("blind"))
    phone.message("blind: alarm cleared: camera gate")
    probe.send(*status("gone"))
    phone.message("gone is back")
    assert len([title for title in phone.titles() if "quiet" not in title]) == 5
    wait_for(lambda: "Online" in hub.rows("/?find=quiet")[0])


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("url = 'nosuch://a:secret@127.0.0.1'", "notify.phone: Apprise cannot use the URL"),
        ("[notify]\nurl = 'json://127.0.0.1:1/secret'", "notify needs a name for each of its tables"),
        ("url_file = 'missing'", "notify.phone.url_file:"),
        ("label = 'person'", 'notify.phone.label is not a setting; did you mean "labels"?'),
    ],
)
def test_a_wrong_notify_table_is_named_without_its_secret(tmp_path, table, words):
    (tmp_path / "hub.toml").write_text(f"[broker]\nurl = 'mqtt://127.0.0.1:1'\n[notify.phone]\n{table}")
    done = offramp("hub", "notify", "-c", tmp_path / "hub.toml")
    assert done.returncode == 2 and words in done.stderr and "secret" not in done.stderr.replace(str(tmp_path), "")
