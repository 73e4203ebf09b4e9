"""Follows a page of the manual as a user would: it writes the page's files, and runs its commands."""

import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from offramp.cli import offramp as cli
from rig.site import OFFRAMP, ROOT, Process, offramp, wait_for

DAEMONS = {"run", "worker", "watch"}
NEED_TORCH = {"teach", "train"}  # these run in the test's process, so that torch is imported only once


def blocks(text):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


class Reader:
    """Works in the current folder. `stand_ins` replaces words that a test cannot use, such as a camera's address."""

    def __init__(self, site, probe, stand_ins):
        self.site, self.probe, self.stand_ins, self.daemons = site, probe, stand_ins, {}

    def follow(self, page, *headings):
        """Follow the sections whose headings begin like this, or else the whole page. Returns all that was printed."""
        sections = (ROOT / page).read_text().split("\n## ")
        chosen = [next(each for each in sections if each.startswith(heading)) for heading in headings] or sections
        printed = ""
        for language, text in blocks(self.adapted("\n".join(chosen))):
            if language == "sh":
                printed += "".join(map(self.run, text.splitlines()))
            elif language == "toml" and (title := re.match(r"# (add to )?(\S+\.toml)\n", text)):
                with Path(title[2]).open("a" if title[1] else "w") as file:
                    file.write(f"\n{text}")
        return printed

    def copy(self, *files):
        for file in files:
            Path(file.name).write_text(self.adapted(file.read_text()))

    def adapted(self, text):
        for written, used in self.stand_ins.items():
            text = text.replace(written, used)
        return text

    def run(self, line):
        program, command, *words = shlex.split(line, comments=True)
        assert program == "offramp", line
        if command in DAEMONS:
            self._start(command, words)
            return ""
        if command in NEED_TORCH:
            result = CliRunner().invoke(cli, [command, *words], catch_exceptions=False)
            status, printed = result.exit_code, result.output
        else:
            done = offramp(command, *words)
            status, printed = done.returncode, done.stdout + done.stderr
        assert status == 0, f"{line}\n{printed}"
        return printed

    def _start(self, command, words):
        """Like a user, go on only once it works."""
        self.daemons[command] = Process([*OFFRAMP, command, *words], self.site.folder / f"{command}.log")
        self.site.processes.append(self.daemons[command])
        if command == "watch":  # it prints nothing until it has subscribed to everything
            self.probe.send("offramp/gateway/other/status", '{"online": false}', retain=True)
            self.sees("other  offline")
        else:
            self.probe.online(*(("gw-1", "gateway") if command == "run" else ("+", "worker")))

    def sees(self, pattern):
        """Wait until `offramp watch` has printed this."""
        return wait_for(lambda: re.search(self.adapted(pattern), self.daemons["watch"].output()))
