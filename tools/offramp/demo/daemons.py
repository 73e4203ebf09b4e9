"""The real gateway and worker, each a process with an ordinary config file."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import OfframpError
from gateway.process.lifetime import STOP_WITHIN_S, wait
from gateway.settings.load import ENVIRONMENT_PREFIX
from offramp.demo.dashboard import BATTERY_TOPIC

ID = "demo"


def quoted(text: object) -> str:
    """As a TOML string."""
    return json.dumps(str(text), ensure_ascii=False)


def gateway_config(url: str, uplink_url: str, http_port: int) -> str:
    return f"""
id = "{ID}"

[broker]
url = "{url}"
protocol = "3.1.1"

[uplink]
url = "{uplink_url}"
protocol = "3.1.1"
budget = "200MB/day"

[battery]
topic = "{BATTERY_TOPIC}"

[http]
listen = "127.0.0.1:{http_port}"
"""


def worker_config(url: str, bundle: Path) -> str:
    return f"""
id = "{ID}"
bundles = [{quoted(bundle)}]
shared = false

[broker]
url = "{url}"
protocol = "3.1.1"
"""


@dataclass(frozen=True)
class ChildDaemon:
    process: asyncio.subprocess.Process
    log: Path

    def check(self) -> None:
        if self.process.returncode is not None:
            last_lines = "\n".join(self.log.read_text("utf-8").splitlines()[-10:])
            raise OfframpError(f"the demo's {self.log.stem} ended with status {self.process.returncode}:\n{last_lines}")


@asynccontextmanager
async def daemon(command: str, config: str, file: Path, secrets: Mapping[str, str]) -> AsyncIterator[ChildDaemon]:
    """Write `config` to `file`, and run `offramp COMMAND` on it. `secrets` are further settings, as variables."""
    await asyncio.to_thread(file.write_text, config, "utf-8")
    # The user's own settings would point the demo at their real broker.
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith(ENVIRONMENT_PREFIX)}
    log = file.with_suffix(".log")
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "offramp.demo.child", command, "-c", file),
            stdin=asyncio.subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=file.parent,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the demo, which still wants their last answers
        )
    assert process.stdin
    try:
        process.stdin.write(json.dumps(secrets).encode() + b"\n")
        yield ChildDaemon(process, log)
    finally:
        process.stdin.close()
        if not await wait(asyncio.ensure_future(process.wait()), STOP_WITHIN_S + 1):
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
