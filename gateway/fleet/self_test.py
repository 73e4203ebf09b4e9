"""Tries a bundle in a child process, so that one which crashes, hangs or exhausts memory costs only the child."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import gateway
from gateway.errors import BadBundle, OfframpError
from gateway.model.bundle import open_bundle
from gateway.model.runner import Runner
from gateway.settings.runtime import TENSORRT, RuntimeSettings

PATIENCE_S = 300
TENSORRT_PATIENCE_S = 3600  # it builds its engines as a model loads, and the gateway then finds them in the cache
NICENESS = 5  # results come first, yet a gateway at full load still gets its update


async def self_test(bundle: Path, runtime: RuntimeSettings) -> None:
    """Raises `BadBundle`, or another `OfframpError` if the bundle is not at fault."""
    try:
        status, output = await _run_child(bundle, runtime)
    except OSError as error:
        raise OfframpError(f"cannot start a self-test: {error.strerror}") from None
    if status == -signal.SIGTERM:  # systemd stops all of a service's processes at once
        raise OfframpError("the self-test was told to stop")
    if status == -signal.SIGALRM:
        raise BadBundle(f"{bundle}: its self-test did not end in {_patience_s(runtime)} s")
    if status == -signal.SIGKILL:
        raise BadBundle(f"{bundle}: its self-test was killed, most likely for lack of memory")
    if status:
        said = output.decode(errors="replace").strip().rpartition("\n")[2]
        raise BadBundle(said or f"{bundle}: it crashed its self-test, with status {status}")


async def _run_child(bundle: Path, runtime: RuntimeSettings) -> tuple[int | None, bytes]:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", __name__, bundle, runtime.model_dump_json()),
        cwd=Path(gateway.__file__).parent.parent,  # `-m` imports from here, so it must be this very package
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,  # a Ctrl-C is for the gateway, and says nothing of the bundle
    )
    try:
        output, _ = await child.communicate()
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
    return child.returncode, output


def _patience_s(runtime: RuntimeSettings) -> int:
    return TENSORRT_PATIENCE_S if TENSORRT in runtime.providers else PATIENCE_S


def _try_out(path: Path, runtime: RuntimeSettings) -> None:
    bundle = open_bundle(path)
    runner, features = Runner(bundle, runtime), None
    for index, rung in enumerate(bundle.manifest.rungs):
        feed = np.stack([rung.input.blank(), rung.input.blank() + 1]) if rung.input else features
        assert feed is not None
        try:
            logits, features = runner.run(index, feed)
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise BadBundle(f"the model {runner.model} cannot run a batch: {' '.join(str(error).split())}") from None
        if len(logits) != len(feed) or not np.isfinite(logits).all(axis=1).any():
            raise BadBundle(f"the model {runner.model} does not give finite scores for each sample")


if __name__ == "__main__":
    settings = RuntimeSettings.model_validate_json(sys.argv[2])
    signal.alarm(_patience_s(settings))  # its own, so that it ends even if the gateway is killed
    os.nice(NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, the kernel ends this process first
    try:
        _try_out(Path(sys.argv[1]), settings)
    except OfframpError as problem:
        print(problem, flush=True)
        os._exit(1)
    os._exit(0)  # some builds of ONNX Runtime crash as they unload
