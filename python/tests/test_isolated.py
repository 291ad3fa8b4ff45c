"""Collected in the place of on_ray/ wherever there is a way out to the network."""

import subprocess
import sys

import pytest
from conftest import ROOT


@pytest.mark.timeout(1500)
def test_ray_in_a_network_of_its_own():
    tests = [sys.executable, "-m", "pytest", "python/tests/on_ray"]
    assert subprocess.run([ROOT / "scripts" / "isolated", *tests], cwd=ROOT).returncode == 0
