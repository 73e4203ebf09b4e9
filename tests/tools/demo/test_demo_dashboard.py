"""The demo's dashboard, as a visitor uses it."""

import re
import signal
import subprocess
import sys

from playwright.sync_api import expect

from rig.site import PATIENCE_S
from rig.web import Web, chromium

JSON = {"Content_Type": "application/json"}
WAYS = ("Edge only", "Offramp", "Cloud only")

expect.set_options(timeout=1000 * PATIENCE_S)


def test_a_visitor_drains_the_battery_and_cuts_the_link():
    command = [sys.executable, "-m", "offramp", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        try:
            with chromium() as browser:
                address = next(filter(None, (re.match(r"Dashboard: \S+:(\d+)", line) for line in demo.stdout)))
                web, page = Web(port=int(address[1])), browser.new_page()
                page.goto(web.url)
                link, outbox = page.locator("[data-tile=Link] b"), page.locator("[data-tile=Outbox] b")
                page.get_by_text("Cut the link").click()
                expect(link).to_have_text("Down")
                expect(page.locator(".rung.waiting")).to_be_visible()
                expect(outbox).not_to_have_text("0")
                page.get_by_text("Mend the link").click()
                expect(outbox).to_have_text("0")
                expect(page.locator("[data-score] h3")).to_have_text([f"{way}: accuracy" for way in WAYS])

                other_tab = browser.new_page()
                other_tab.goto(web.url)
                for _ in range(4):
                    page.get_by_text("Cut the link").click()
                    expect(link).to_have_text("Down")
                    other_tab.get_by_text("Mend the link").click()
                    expect(link).not_to_have_text("Down")
                assert "uplink id" not in web.state()["status"]["alarms"]
                other_tab.get_by_text("Drain the battery").click()
                expect(page.locator(".plan")).to_have_text("Saver planThe battery is low")
                page.set_viewport_size({"width": 320, "height": 640})
                expect(page.get_by_text("Cut the link")).to_be_in_viewport(ratio=1)
                assert web.ask("/demo", "POST", '{"link": false}', **JSON)[0] == 405
                assert web.ask("/demo", "PUT", '{"link": false}', Host="other.example.org", **JSON)[0] == 403
                assert web.ask("/demo", "PUT", '{"battery": 101}', **JSON)[0] == 400
                demo.send_signal(signal.SIGINT)
                expect(page.get_by_text("The demo has ended")).to_be_visible()
                expect(page.get_by_role("status")).to_be_hidden()
            printed, complaints = demo.communicate(timeout=PATIENCE_S)
            assert (demo.returncode, complaints, "Summary" in printed) == (0, "", True)
        finally:
            demo.kill()
