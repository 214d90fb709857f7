"""Installing the product as a stranger does, into an empty environment."""

import subprocess
import sys

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def install(venv, *wanted):
    """Makes the environment if need be, and returns its Python."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run([*PIP, "--python", venv / "bin/python", "install", "--no-compile", *wanted], check=True)
    return venv / "bin/python"
