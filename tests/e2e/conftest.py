"""Fixtures for tests that run real programs. Everything listens on loopback or a temporary path."""

import functools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from fleet import Fleet
from support import BUILD, Daemon, run


@functools.cache
def why_no_gpu():
    options = ["--require-device", "--config", BUILD / "openssl.cnf"]
    result = run(BUILD / "gpussl", "check", *options, GPUSSL_DEADLINE_MS=60000)
    return "" if result.returncode == 0 else result.stdout.split("FAIL")[1].splitlines()[0].strip()


@pytest.fixture(params=["emulator", "auto"], ids=["emulator", "gpu"])
def device(request):
    if request.param == "auto" and why_no_gpu():
        assert "GPUSSL_TEST_REQUIRE_GPU" not in os.environ, why_no_gpu()
        pytest.skip(f"needs a GPU: {why_no_gpu()}")
    return request.param


@pytest.fixture
def folder():
    """Short enough for a socket's path, and open to workers that have dropped root."""
    path = Path(tempfile.mkdtemp(prefix="gpussl-", dir="/tmp"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def daemon(folder, device):
    daemon = Daemon(folder / "gpussl.sock", device)
    yield daemon
    daemon.kill()


@pytest.fixture
def fleet(folder):
    fleet = Fleet(folder)
    yield fleet
    fleet.close()
