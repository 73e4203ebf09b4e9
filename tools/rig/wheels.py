"""Wheels for Debian 12 on another machine, or on another kind of processor."""

import subprocess
import sys

import tomli


def project(source):
    return tomli.loads((source / "pyproject.toml").read_text())


def pip_for_debian(processor, *arguments):
    """Run pip for Debian 12, which has Python 3.11 and glibc 2.36."""
    platforms = [f"--platform=manylinux{glibc}_{processor}" for glibc in ("2014", *(f"_2_{n}" for n in range(17, 37)))]
    options = ["--quiet", "--python-version=3.11", "--only-binary=:all:", *platforms]
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *options], check=True)
