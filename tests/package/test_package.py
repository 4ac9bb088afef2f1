"""The packages' whole life under dpkg."""

import re
from pathlib import Path

import pytest
from host import as_user
from machine import AUDIT, CONFIGURATION, EMULATOR, ENABLE
from pkcs11_recipes import INSTALLED, recipe
from support import ROOT, eventually, run

KEYS = "/var/lib/gpussl/keys"
SERVICES = ("gpussl", "gpussl-metrics")


def test_lintian_finds_no_error_but_the_licence(packages):
    result = run("lintian", "--display-level", "=error", *packages.values())
    assert sorted(result.stdout.splitlines()) == sorted(
        f"E: {name}: no-copyright-file" for name in packages
    )


def test_p11_kit_finds_the_pkcs11_module(machine, packages):
    machine.run("install /dev/stdin /usr/local/bin/p11-kit", Path("/usr/bin/p11-kit").read_bytes())
    machine.boot()
    machine.dpkg_install(packages["gpussl"])
    listed = machine.run("p11-kit list-modules")
    assert f"gpussl: {INSTALLED}\n" in listed and "token:" not in listed
    machine.drop_in("gpussl", EMULATOR)
    steps = recipe("Setting up") + recipe("Adding a key", 1)
    machine.run("useradd signer; USER=signer\n" + steps.replace("sudo ", ""))
    assert "token: gpussl" in machine.run(f"{as_user('signer')} p11-kit list-modules")


def test_install_upgrade_remove_and_purge(machine, packages):
    machine.boot()
    original = machine.run(f"cat {CONFIGURATION}")
    assert machine.traces() == []
    machine.dpkg_install(packages["gpussl"])
    assert machine.run("id -gn gpussl") == "gpussl\n"
    assert machine.run(f"cat {CONFIGURATION}") == original
    assert machine.show("gpussl", "UnitFileState") == "disabled"
    machine.dpkg_install(packages["gpussl"])
    assert machine.show("gpussl", "ActiveState") == "inactive"

    machine.add_server()
    machine.drop_in("gpussl", EMULATOR)
    machine.run(f"systemctl enable --now gpussl gpussl-metrics; {ENABLE}; systemctl start nginx")
    machine.run("mkdir /var/lib/gpussl; echo >/var/lib/gpussl/tuning")
    assert machine.fetch_offloads()

    before = {unit: machine.show(unit, "MainPID") for unit in SERVICES}
    said = machine.dpkg_install(packages["gpussl"])
    assert all(machine.show(unit, "MainPID") not in (pid, "0") for unit, pid in before.items())
    assert re.findall(r"^  (\S+):((?: \d+)+)$", said, re.M) == [
        ("nginx", " " + machine.run("pgrep -d ' ' -x nginx").strip())
    ]
    assert "up to date" not in said
    eventually(machine.fetch_offloads)

    machine.run("dpkg --remove gpussl")
    assert machine.run(f"cat {CONFIGURATION}") == original
    assert {machine.show(unit, "ActiveState") for unit in SERVICES} == {"inactive"}
    machine.fetch()
    machine.run("systemctl restart nginx")
    machine.fetch()

    machine.dpkg_install(packages["gpussl"])
    machine.run("gpussl enable; systemctl start gpussl")
    assert "deadline_ms = 60000" in machine.run("gpussl check")

    machine.run("rm -r /etc/systemd/system/gpussl.service.d; dpkg --purge gpussl")
    assert machine.traces() == [] and machine.run(f"cat {CONFIGURATION}") == original


def test_removal_waits_for_lines_written_by_hand_but_not_for_a_damaged_file(machine, packages):
    machine.dpkg_install(packages["gpussl"])
    machine.write("/etc/ssl/own.cnf", (ROOT / "examples/openssl.cnf").read_text())
    machine.write(CONFIGURATION, ".include /etc/ssl/own.cnf\n")
    status, said = machine.attempt("dpkg --remove gpussl")
    assert status != 0 and "Take gpussl's lines out" in said
    machine.run("gpussl check")
    machine.write(CONFIGURATION, "[damaged\n")
    machine.run("dpkg --purge gpussl")
    assert machine.traces() == []


def test_purging_keeps_audit_records_and_gives_them_to_root(machine, packages):
    machine.dpkg_install(packages["gpussl"])
    machine.run(f"install -D -o gpussl -g gpussl /etc/hostname {AUDIT}")
    assert "audit records in /var/log/gpussl are kept" in machine.run("dpkg --purge gpussl")
    assert machine.run(f"stat -c %u:%g {AUDIT}") == "0:0\n"


def test_purging_keeps_held_keys_and_their_owner(machine, packages):
    machine.dpkg_install(packages["gpussl"])
    machine.run(f"install -d -m 700 -o gpussl {KEYS}; echo only >{KEYS}/site.key")
    assert f"keys in {KEYS} are kept" in machine.run("dpkg --purge gpussl")
    assert machine.run(f"stat -c '%U %a' {KEYS}; cat {KEYS}/site.key") == "gpussl 700\nonly\n"

    machine.dpkg_install(packages["gpussl"])
    machine.run(f"rm {KEYS}/site.key; dpkg --purge gpussl")
    assert machine.traces() == []


def test_the_python_package_works_and_leaves_nothing(machine, packages):
    if "python3-gpussl" not in packages:
        pytest.skip("the build found no Python.h")
    for name in ("gpussl", "python3-gpussl"):
        machine.dpkg_install(packages[name])
    script = """
import gpussl
with gpussl.Engine(device="emulator", offload="always") as engine:
    key = engine.load_key(open("/tmp/key", "rb").read())
    open("/tmp/signature", "wb").write(key.sign([bytes(32)], padding="pkcs1", digest="sha256")[0])
    print(engine.stats()["rsa"]["device"])
"""
    machine.run("openssl genrsa -out /tmp/key 1024")
    assert machine.run("python3", script.encode()) == "1\n"
    sign = "openssl pkeyutl -sign -inkey /tmp/key -pkeyopt digest:sha256"
    machine.run(f"head -c 32 /dev/zero | {sign} | cmp - /tmp/signature")
    machine.run("dpkg --purge python3-gpussl gpussl")
    assert machine.traces() == []
