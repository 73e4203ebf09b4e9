import subprocess
import sys

import pytest

from offramp.cli import COMMANDS
from rig.site import offramp, patched


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_help_lists_every_command_and_imports_nothing_heavy():
    shown = python("import sys, offramp.cli as c; c.offramp(['--help'], standalone_mode=False); print(*sys.modules)")
    assert set(COMMANDS) <= set(shown)
    assert not {"numpy", "onnxruntime", "pydantic", "torch"} & set(shown)


def test_the_daemons_import_no_training_stack():
    assert not {"torch", "onnx", "timm"} & set(
        python("import sys, gateway.daemon, cloud_worker.worker; print(*sys.modules)")
    )


@pytest.mark.parametrize("package", ["gateway", "cloud_worker.worker", "offramp", "bench"])
def test_every_entry_point_turns_telemetry_off_before_onnx_runtime_loads(package):
    watch = "lambda event, args: event == 'import' and args[0] == 'onnxruntime' and print(os.getenv(name))"
    code = f"import os, sys; name = 'ORT_DISABLE_TELEMETRY'; os.environ.pop(name); sys.addaudithook({watch})"
    assert set(python(f"{code}; import {package}, onnxruntime")) == {"1"}


def test_a_missing_config_file_is_wrong_usage():
    run = offramp("run", "-c", "absent.toml")
    assert (run.returncode, run.stderr) == (2, "absent.toml: No such file or directory\n")


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        ("import timm:resnet18 -o x.bundle", "train"),
        ("import x.onnx -o x.bundle", "onnx"),
        ("train . --input image -o x.bundle", "train"),
        ("demo", "demo"),
    ],
)
def test_a_base_install_names_the_extra_that_a_command_needs(words, extra, tmp_path):
    base = patched("import sys; sys.modules |= dict.fromkeys(['torch', 'timm', 'onnx', 'amqtt'])")
    run = subprocess.run([*base, *words.split()], capture_output=True, text=True, check=False, cwd=tmp_path)
    assert run.returncode == 1
    assert f"pip install '.[{extra}]'" in run.stderr
