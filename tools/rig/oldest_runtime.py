"""Runs a bundle's graphs on the oldest ONNX Runtime that Offramp allows, which `scripts/test` installs."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gateway.model.runner import Runner
from offramp.export.graph import run_graph

FOLDER = Path(sys.prefix, "oldest-onnxruntime")
CHILD = """
import pickle, sys, onnxruntime
assert onnxruntime.__file__.startswith(sys.argv[1])
outputs = []
for graph, batch in pickle.load(sys.stdin.buffer):
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    outputs.append(session.run(None, {session.get_inputs()[0].name: batch})[0])
pickle.dump(outputs, sys.stdout.buffer)
"""


def assert_same_on_oldest_runtime(*bundles):
    """Every rung must load there, and give what it gives here."""
    if not FOLDER.exists():
        pytest.skip("scripts/test has not installed the oldest ONNX Runtime")
    jobs, wanted = [], []
    for bundle in bundles:
        runner, features = Runner(bundle), None
        for at, (rung, graph) in enumerate(zip(bundle.manifest.rungs, bundle.graphs, strict=True)):
            batch = np.stack([rung.input.blank(), rung.input.blank() + 1]) if rung.input else features
            features = runner.run(at, batch)[1]
            jobs.append((graph, batch))
            wanted.append(run_graph(graph, batch)[0])
    command, environment = [sys.executable, "-c", CHILD, FOLDER], os.environ | {"PYTHONPATH": str(FOLDER)}
    done = subprocess.run(command, input=pickle.dumps(jobs), env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    for got, here in zip(pickle.loads(done.stdout), wanted, strict=True):
        assert got == pytest.approx(here, abs=0.05 * max(1, float(np.abs(here).max())))
