"""An upgrade takes no site down, though the last release's module cannot talk to this daemon."""

import re

import pytest
from host import STOCK
from machine import CONFIGURATION, EMULATOR, ENABLE
from support import BUILD, eventually

# The package knows the last release's daemon by these words in its program.
POSE_AS_THE_LAST_RELEASE = "echo 'gpussl 0.2.0, up ' >>/usr/bin/gpussl"
WAIT_WITH_THE_MODULE = "exec openssl s_server -nocert -quiet -accept 127.0.0.1:4433"


def serve(machine, held):
    machine.add_server()
    if held:
        machine.hold_the_servers_key()
    machine.drop_in("gpussl", EMULATOR)
    machine.run(f"{ENABLE}; systemctl enable --now gpussl gpussl-metrics; systemctl start nginx")


def daemons(machine):
    return [machine.show(unit, "MainPID") for unit in ("gpussl", "gpussl-metrics")]


def expect_to_be_left_running(machine, package):
    """Installs the package, and returns the command that it asks for."""
    before = daemons(machine)
    said = machine.dpkg_install(package)
    assert daemons(machine) == before
    machine.fetch()
    programs, command = said.split("The old daemon is still running")[1].split("  systemctl")
    assert re.findall(r"^  (\S+):", programs, re.M) == ["nginx"], said
    assert command.splitlines()[0].split()[1:] == [
        f"{unit}.service" for unit in ("nginx", "gpussl", "gpussl-metrics")
    ]
    return "systemctl" + command.splitlines()[0]


def expect_a_restart(machine, package):
    before = daemons(machine)
    assert "The old daemon" not in machine.dpkg_install(package)
    assert not set(daemons(machine)) & {*before, "0"}


def test_the_old_daemon_is_left_only_while_old_programs_may_need_its_keys(machine, packages):
    def start_an_old_daemon():
        stop = "systemctl stop gpussl gpussl-metrics"
        machine.run(f"{stop}; {POSE_AS_THE_LAST_RELEASE}; systemctl start gpussl gpussl-metrics")

    package = packages["gpussl"]
    machine.boot()
    machine.dpkg_install(package)
    machine.run(POSE_AS_THE_LAST_RELEASE)
    serve(machine, held=False)
    machine.fetch()
    expect_a_restart(machine, package)

    # This program is root's, and the key is for www-data.
    machine.start(WAIT_WITH_THE_MODULE)
    machine.await_port(4433)
    machine.hold_the_servers_key()
    machine.run("systemctl stop nginx")
    start_an_old_daemon()
    expect_a_restart(machine, package)

    # nginx has not connected before the first of these, and has before the second.
    start_an_old_daemon()
    machine.run("systemctl start nginx")
    expect_to_be_left_running(machine, package)
    before = daemons(machine)
    machine.run(expect_to_be_left_running(machine, package))
    assert not set(daemons(machine)) & {*before, "0"}
    machine.fetch()

    # This release's daemon serves this release's module.
    expect_a_restart(machine, package)
    machine.fetch()


@pytest.fixture
def released(machine):
    package = next((BUILD / "tools/released").glob("gpussl_0.2.0_*.deb"), None)
    if not package:
        pytest.skip("tests/run.sh upgrade builds the last release, and runs this")
    machine.boot()
    machine.original = machine.run(f"cat {CONFIGURATION}")
    machine.dpkg_install(package)
    return machine


def test_from_the_last_release_with_a_key_file(released, packages):
    serve(released, held=False)
    assert released.fetch_offloads()
    enabled = released.run(f"cat {CONFIGURATION}; id gpussl")
    expect_a_restart(released, packages["gpussl"])
    assert released.run(f"cat {CONFIGURATION}; id gpussl") == enabled
    released.fetch()
    released.run("systemctl restart nginx")
    eventually(released.fetch_offloads)

    released.run("rm -r /etc/systemd/system/gpussl.service.d; dpkg --purge gpussl")
    assert released.traces() == [] and released.run(f"cat {CONFIGURATION}") == released.original


def test_from_the_last_release_with_a_held_key(released, packages):
    serve(released, held=True)
    command = expect_to_be_left_running(released, packages["gpussl"])
    released.run("systemctl reload nginx")
    released.fetch()
    released.run(command)
    # The key and its reference are still as that release wrote them.
    eventually(released.fetch_offloads)
    assert '"version": "0.2.0"' not in released.run("gpussl status --json")


def test_the_last_releases_module_is_refused_at_once(released, packages):
    serve(released, held=True)
    expect_to_be_left_running(released, packages["gpussl"])
    released.run("systemctl restart gpussl")
    # curl's 35 is a failed handshake. That module would wait 30 s for a daemon that was away.
    assert released.attempt(f"{STOCK} curl -sk --max-time 20 https://localhost")[0] == 35
