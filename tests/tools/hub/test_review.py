"""Review: what the hub keeps, in which order it asks, and who may write."""

import pytest
from playwright.sync_api import expect

from cloud_worker.review import ModelDescription
from gateway.inputs.image.spec import ImageInput
from gateway.mqtt.tokens import LocalAnswer, next_token, token_for
from rig.hub import alert, sample, start_hub, status
from rig.models import DOOR, GREY, frame
from rig.site import PATIENCE_S, wait_for
from rig.standins import noise
from rig.web import chromium

MARKUP = "<img src=x onerror=document.title='run'>\"'"
expect.set_options(timeout=1000 * PATIENCE_S)


@pytest.fixture
def hub(site, broker):
    return start_hub(site, broker, "[review]\nmax_bytes = 100000")


def test_a_person_confirms_corrects_and_undoes_by_key_or_tap_and_text_stays_text(hub, probe):
    odd = ModelDescription("odd@0", (MARKUP, "plain"), ImageInput(16, 16))
    probe.send(*sample(GREY, "blue", 0.9))
    probe.send(*sample(frame("red"), "green", 0.5, LocalAnswer(2, 0.6)))
    probe.send(*sample(frame("white"), "red", 0.99, LocalAnswer(-1, 0, unfamiliar=True)))
    probe.send(*sample(GREY, MARKUP, 0.95, model=odd))
    probe.send(*alert(1, label=MARKUP, source=MARKUP, decided_by=MARKUP))
    probe.send(*status("gw", alarms={MARKUP: MARKUP}, version=MARKUP, pipelines={"a": {"model": MARKUP}}))
    wait_for(lambda: "4 to check" in hub.text("/review") and hub.alerts() and hub.rows())
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto(f"{hub.url}review")
        judging, reviewed = page.locator(".judging"), page.locator("#reviewed b")

        def shows(*words):
            for each in words:
                expect(judging).to_contain_text(each)
            expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")

        shows("Unfamiliar", "The gateway saidunknown", "The cloud saidred 99%")
        page.keyboard.press("Enter")
        shows("The gateway saidblue 60%", "The cloud saidgreen 50%")
        assert judging.locator("img").evaluate("image => image.naturalWidth") == 64
        page.keyboard.press("3")
        shows("blue 90%")
        expect(reviewed).to_have_text(["blue", "red"])
        page.keyboard.press("u")
        shows("green 50%")
        expect(reviewed).to_have_text(["red"])
        page.get_by_role("button", name="red").click()
        shows("blue 90%")
        page.get_by_placeholder("Another label").fill("  badger ")
        page.keyboard.press("Enter")
        shows(MARKUP)
        expect(reviewed).to_have_text(["badger", "red", "red"])

        for name in ("Review", "Fleet", "Alerts"):
            page.get_by_role("navigation").get_by_text(name).click()
            expect(page).to_have_title(f"{name} · Offramp hub")
            expect(page.locator("#content")).to_contain_text(MARKUP)
            assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.get_by_label("Label").fill("other")
        page.keyboard.press("Enter")
        expect(page.locator("#content")).to_contain_text("No alert matches")


def test_only_the_hubs_own_page_or_a_program_may_write(hub, probe):
    probe.send(*sample(GREY))
    number, own = wait_for(hub.sample), hub.url.removesuffix("/")
    strangers = [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec_Fetch_Site": "same-site", "Origin": own}]
    for headers in (*strangers, {"Host": "other.example", "Origin": "http://other.example"}):
        assert hub.label(number, "red", **headers) == 403
    assert hub.label(number, "red", Content_Type="text/plain") == 415
    assert hub.ask(f"/sample/{number}", "OPTIONS")[0] == 405
    assert [hub.label(number, label) for label in ("", " ", "a\0", "a" * 201, 5)] == [400] * 5
    assert hub.label(number + 1, "red") == 404
    assert hub.sample() == number
    assert hub.label(number, "RED", Origin=own) == 204
    assert "red was blue" in hub.text("/review")


def test_a_sample_is_kept_once_at_its_best_size_and_checked_ones_go_last(hub, probe):
    token = token_for(LocalAnswer(0, 0.4))
    for copy in (sample(GREY, "green", token=token), sample(frame("blue"), token=next_token(token))) * 2:
        probe.send(*copy)
    probe.send(*sample(GREY, "red", 0.95, token=bytes(12), gateway="old"))
    wait_for(lambda: hub.sample("gateway=old"))
    assert "not known: upgrade the gateway" in hub.text("/review?gateway=old")
    assert "The cloud said blue" in hub.text("/review") and "2 to check" in hub.text("/review")
    assert hub.label(hub.sample(), "green") == 204
    for _ in range(10):
        probe.send(*sample(noise(30_000)))
    probe.send(*sample(GREY, gateway="last"))
    wait_for(lambda: hub.sample("gateway=last") and "5 to check and 1 checked" in hub.text("/review"))
    assert hub.sample("gateway=old")


def test_samples_are_not_kept_unasked_nor_past_their_age(site, broker, probe, hub):
    probe.send(*sample(GREY))
    wait_for(hub.sample)
    config = site.folder / "hub.toml"
    settings = config.read_text().partition("[review]")[0]
    for tables in ("[review]\nmax_age_days = 1e-9", ""):
        hub.process.stop()
        config.write_text(settings + tables)
        hub.restart()
        wait_for(lambda: not hub.sample())
    probe.close()  # so that the broker's answer says whether anyone else listens
    codes, sender = [], site.probe(broker, "none")
    sender.client.on_publish = lambda _client, _data, _id, code, _properties: codes.append(code)
    sender.send(*sample(GREY))
    assert wait_for(lambda: codes) == ["No matching subscribers"]
    assert "The hub keeps no new samples" in hub.text("/review")
    assert hub.process.stop() == 0
    assert not any(GREY in path.read_bytes() for path in (site.folder / "hub").iterdir())


def test_a_real_gateways_samples_come_with_both_answers_at_no_cost_and_hide_no_absent_worker(
    site, broker, hub, bundles
):
    probe = site.probe(broker, "offramp/gateway/#")  # a subscriber to requests would itself hide the absence
    site.gateway(broker, f"[uplink]\ntimeout_s = 3600\n{DOOR.replace('audit = 0', 'audit = 1')}")
    probe.online()
    probe.send("cameras/front/frame", GREY)
    probe.alarm("workers large")

    requests = site.probe(broker, "offramp/cloud/#")
    site.start("worker", f'bundles = "large.bundle"\nreview = true\n[broker]\nurl = "{broker.url}"', "w")
    wait_for(hub.sample)
    assert "The gateway said red 35% The cloud said blue 100%" in hub.text("/review")
    assert {len(each.payload) for each in requests.messages} <= {13, 13 + len(GREY)}
    assert hub.label(hub.sample(), "blue") == 204
    probe.send("cameras/front/frame", frame("lime"))
    wait_for(lambda: "a random audit The gateway said green 100%" in hub.text("/review"))
