"""The fleet and its alerts, through a real broker and a real hub."""

import json
import sqlite3
import time
from contextlib import closing

from gateway.inputs.fields import timestamp
from offramp.hub.fleet import decode_status
from rig.hub import PICTURE, Phone, alert, start_hub, status
from rig.models import frame
from rig.site import offramp, wait_for


def ids(hub, path="/"):
    return [row.split()[0] for row in hub.rows(path)]


def test_the_fleet_is_listed_worst_first_and_survives_a_restart(site, broker, probe):
    pipelines = {"yard": {"model": "yard@3fa9c2d1", "cameras": {"gate": {"fps": 5}, "barn": {}}}}
    budget = {"bytes": 200_000_000, "spent_bytes": 12_000_000, "period": "day"}
    probe.send(*status("a-well", pipelines=pipelines, budget=budget, config_version=7), retain=True)
    hub = start_hub(site, broker)
    probe.send(*status("b-flat", battery={"percent": 9, "plugged": False}))
    probe.send(*status("c-blind", alarms={"camera gate": "it is covered", "outbox": "the disk is full"}))
    probe.send(*status("d-gone")), probe.send("offramp/gateway/d-gone/status", '{"online": false, "id": "d-gone"}')
    probe.send("offramp/worker/w/status", json.dumps({"online": True, "version": "1", "models": {"large": "ab" * 8}}))
    wait_for(lambda: ids(hub) == ["d-gone", "c-blind", "b-flat", "a-well", "w"])
    gone, blind, flat, well, worker = hub.rows()
    assert "Silent" in gone and "yard@3fa9c2d1" in gone
    assert "camera gate it is covered" in blind
    assert "battery it is at 9%" in flat
    for words in ("Cameras gate, barn", "12.0 MB of 200.0 MB", "Pushed version 7", "Last heard"):
        assert words in well
    assert "large@abababab" in worker
    assert ids(hub, "/?find=Camera") == ["c-blind", "w"]
    assert hub.metrics()["offramp_hub_peers", "false", "gateway"] == 1

    # The broker has no status of it, as when it was forgotten while the hub was down.
    assert "told to drop it" in offramp("fleet", "forget", "b-flat", "--broker", broker.url).stderr
    wait_for(lambda: "b-flat" not in ids(hub))
    assert "another hub is using this folder" in offramp("hub", "-c", site.folder / "hub.toml").stderr
    assert hub.process.stop() == 0
    hub.restart()
    assert ids(hub) == ["d-gone", "c-blind", "a-well", "w"]


def test_last_heard_counts_alerts_by_their_own_time_and_not_a_last_will_that_the_broker_kept(site, broker, probe):
    probe.send(*status("gone", online=False), retain=True).wait_for_publish()
    hub = start_hub(site, broker)
    assert "Last heard not by this hub" in wait_for(hub.rows)[0]
    probe.send(*alert(1, "gone", at_s=time.time() - 5 * 3600))
    wait_for(lambda: "Last heard 5 h ago" in hub.rows()[0])
    assert "Silent" in hub.rows()[0]


def test_alerts_are_found_by_gateway_camera_label_and_time_and_each_is_shown_once(site, broker, probe):
    hub, start_s, better = start_hub(site, broker), time.time() - 3600, frame("blue", format="JPEG")
    end = {"phase": "end", "end": timestamp(start_s + 12), "picture": better}
    for fields in ({"picture": None}, {}, end, {}, end):
        probe.send(*alert("visit", at_s=start_s, **fields))
    probe.send(*alert("visit", "other", "deer", "barn", start_s - 7200, late=True))
    probe.send(*alert("wrong clock", "future", "fox", at_s=start_s + 10**9))
    probe.send(*alert("last", "other", "vehicle"))
    wait_for(lambda: hub.alerts("label=vehicle"))

    def labels(query=""):
        return [text.split()[0] for text in hub.alerts(query)]

    assert sorted(labels()[:2]) == ["fox", "vehicle"] and labels()[2:] == ["person", "deer"]
    assert "for 12 s" in hub.alerts("gateway=gw")[0] and "came late" in hub.alerts("camera=barn")[0]
    assert hub.ask("/picture/1") == (200, better)
    assert labels("gateway=other&camera=gate") == ["vehicle"]
    assert labels("label='+OR+1+--") == []
    local = [timestamp(start_s + 7200 + offset_s)[:16] for offset_s in (-120, 120)]
    assert labels(f"from={local[0]}&to={local[1]}&zone=120") == ["person"]
    assert hub.ask("/alerts?from=yesterday")[0] == hub.ask("/alerts?older=x")[0] == 400


def test_no_alert_is_lost_or_doubled_by_kills_or_while_the_hub_is_down(site):
    broker = site.recommended_broker()
    hub, probe, at_s = start_hub(site, broker), site.probe(broker, "none"), time.time()
    for round in range(3):
        sent = [probe.send(*alert(f"{round}-{n}", f"gw-{n % 7}", at_s=at_s)) for n in range(600)]
        sent[300].wait_for_publish()
        hub.process.kill()
        sent[-1].wait_for_publish()
        if round == 0:
            broker.stop(), broker.start()
            probe = site.probe(broker, "none")
        hub.restart()
    probe.send(*alert("last", label="last", at_s=at_s))
    wait_for(lambda: hub.alerts("label=last"))
    shown, query = [], ""
    while query is not None:
        page = hub.html(f"/alerts?{query}")
        shown += [part.partition('"')[0] for part in page.split('<img src="picture/')[1:]]
        query = f"older={shown[-1]}" if ">Older<" in page else None
    assert len(shown) == len(set(shown)) == 1801
    assert "lost the hub's queue" not in hub.text()


def test_the_hub_says_when_the_broker_has_dropped_or_lost_its_queue(site):
    broker = site.broker("allow_anonymous true\nmax_queued_messages 5\nsys_interval 1")
    hub, probe = start_hub(site, broker), site.probe(broker, "none")
    wait_for(lambda: "hub" in str(stored(site, "SELECT id FROM peers WHERE peer NOT LIKE '%\"heard_s\":0.0%'")))
    hub.process.stop()
    [probe.send(*alert(n)) for n in range(20)][-1].wait_for_publish()
    hub.restart()
    wait_for(lambda: "the broker has dropped" in hub.text())
    broker.kill(), broker.start()
    wait_for(lambda: "lost the hub's queue" in hub.text())


def test_a_status_is_saved_without_the_values_that_a_gateway_can_nest_without_limit():
    nested = {"fleet": {"limits": {"file": {"a": {"b": [["deep"]]}}}}, "pipelines": {"a": {"cameras": {"b": ["deep"]}}}}
    assert "deep" not in repr(decode_status(status("gw", **nested)[1]))


def stored(site, query):
    with closing(sqlite3.connect(site.folder / "hub/hub.db")) as db:
        return db.execute(query).fetchall()


def test_one_gateways_malformed_huge_or_endless_messages_harm_no_other(site):
    broker, phone = site.recommended_broker(), Phone(site)
    hub, probe = start_hub(site, broker, f"[alerts]\nmax_bytes = 100000\n{phone.table()}"), site.probe(broker, "none")
    probe.send(*status("good")), probe.send(*alert("old", "good", "fox", at_s=time.time() - 100))
    phone.message("fox at gate (good)")
    garbage = [b"", b"\xff\x00", b"[]", b"null", b"[" * 100_000, b'{"x":' * 100_000, b" " * 20_000_000]
    wrong = {"confidence": 1e300, "start": "soon", "label": ["a"], "id": "", "end": 5, "source": "\ud800"}
    odd = {"start": "0001-01-01T00:00:00+23:00", "end": "9999-12-31T23:59:59-23:00", "label": "\0\r\n" * 9999}
    statuses = [{"battery": {"percent": 1e999}}, {"alarms": 5}, {"outbox": 10**40}, {"pipelines": {"a": []}}]
    topic = alert(0, "bad")[0]
    for payload in (*garbage, *(json.dumps(json.loads(alert(1)[1]) | {key: wrong[key]}) for key in wrong)):
        probe.send(topic, payload)
    probe.send(topic, json.dumps(json.loads(alert(2)[1]) | odd | {"picture": "é"}))
    probe.send(*status("bad", alarms={str(n): "x" * 100 for n in range(2000)}))
    for payload in (*garbage[1:], *(status("bad", **fields)[1] for fields in statuses)):
        probe.send(status("bad")[0], payload)
    probe.send("offramp/gateway//status", status("x")[1]), probe.send("offramp/gateway/a b/alert/", alert(3)[1])
    for n in range(500):
        probe.send(*alert(f"flood {n}", "bad"))
    probe.send(topic, alert("forged", "good", "wolf")[1])  # only the topic says who sent it
    probe.send(*alert("new", "good", "deer"))

    wait_for(lambda: hub.alerts("label=deer") and stored(site, "SELECT sum(size_bytes) <= 1e5 FROM alerts")[0][0])
    assert [text.split()[0] for text in hub.alerts("gateway=good")] == ["deer", "fox"]
    assert hub.ask("/picture/1") == (200, PICTURE)
    assert ids(hub) == ["bad", "good"]
    wait_for(lambda: "the hub refused a message" in hub.rows()[0])
    assert len(hub.html("/")) < 20_000
    assert hub.process.output().count("refused a message") == 1
