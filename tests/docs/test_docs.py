"""The manual's examples: its settings are accepted, its commands have those options, and its links lead somewhere."""

import re

import click
import pytest
import tomli

from gateway.settings.daemon import GatewaySettings, WorkerSettings
from gateway.settings.load import overlaid, validated
from offramp.cli import offramp as cli
from offramp.hub.settings import HubSettings
from rig.manual import blocks
from rig.site import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_settings_in_the_manual_are_accepted(page):
    base = {"id": "gw", "broker": {"url": "mqtt://127.0.0.1"}}
    for text in (text for language, text in blocks(page.read_text()) if language == "toml"):
        tables = tomli.loads(text)
        if other := {"# hub.toml": HubSettings, "# worker.toml": WorkerSettings}.get(text.partition("\n")[0]):
            assert validated(other, overlaid({"broker": base["broker"]}, tables), ROOT)
            continue
        if not tables.keys() & GatewaySettings.model_fields.keys():  # a pipeline's own lines
            tables = {"pipelines": {"door": {"bundle": "door.bundle", **tables}}}
        assert validated(GatewaySettings, overlaid(base, tables), ROOT).id


@each_page
def test_commands_in_the_manual_have_the_options_that_it_gives(page):
    for line in re.findall(r"(?:^|^    |^    sudo |`)offramp ([^`\n#|]+)", page.read_text(), re.MULTILINE):
        command, words = cli, line.split()
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        known = {"--help"} | {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert {word.strip("[]") for word in words if re.match(r"\[?--?[a-z]", word)} <= known, line


@each_page
def test_links_in_the_manual_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
