"""The manual's steps for a held key, under the packaged unit, on a host with no GPU."""

import json
import re

import pytest
from host import STOCK
from machine import AUDIT
from support import ROOT, eventually


@pytest.fixture
def machine(machine, packages):
    machine.dpkg_install(packages["gpussl"])
    machine.add_server()
    machine.run("gpussl enable")
    machine.boot()
    return machine


def test_nginx_answers_through_a_restart_and_a_kill(machine):
    machine.hold_the_servers_key()
    machine.run("systemctl enable --now gpussl")
    check = "runuser -u www-data -- openssl pkey -in /etc/nginx/www.ref -check -noout"
    assert machine.run(check) == "Key is valid\n"
    machine.run("systemctl restart nginx")
    machine.fetch()
    assert machine.run("gpussl key list").split()[-2:] == ["2", "root,www-data"]
    assert machine.run("stat -c '%U %a' /var/lib/gpussl/keys{,/www.key}").split("\n")[:2] == [
        "gpussl 700",
        "gpussl 600",
    ]

    machine.run("systemctl stop gpussl")
    waiting = machine.start(f"{STOCK} curl -sk https://localhost")
    machine.run("systemctl start gpussl")
    assert waiting.stdout.read() == "hello"
    machine.run("kill -KILL " + machine.show("gpussl", "MainPID"))
    machine.fetch()
    machine.run("gpussl key remove www")
    assert machine.attempt(f"{STOCK} curl -sk https://localhost")[0] != 0
    assert "the daemon does not hold it" in machine.run("cat /var/log/nginx/error.log")


def test_an_encrypted_credential(machine):
    machine.run("mount --make-rshared /run")  # systemd does this itself, but not in a container.
    machine.hold_the_servers_key("--keys /run/new-keys")
    machine.run("systemd-creds encrypt --name=www.key /run/new-keys/www.key /etc/gpussl-www.cred")
    machine.run("rm -r /run/new-keys")
    machine.drop_in("gpussl", "LoadCredentialEncrypted=www.key:/etc/gpussl-www.cred")
    machine.run("systemctl restart gpussl nginx")
    machine.fetch()
    assert json.loads(machine.run("gpussl status --json"))["held_keys"]["cpu"] == 1
    listing = machine.run("gpussl key list --keys /run/credentials/gpussl.service")
    assert listing.split()[-2:] == ["1", "root,www-data"]


def test_the_manuals_audit_file_is_written_closed_to_clients_and_rotated_by_a_reload(machine):
    lines = re.findall(r"^ExecStart=.*", (ROOT / "docs/install.md").read_text(), re.M)
    machine.drop_in("gpussl", "\n".join(lines))
    machine.hold_the_servers_key()
    machine.run("systemctl start gpussl; systemctl restart nginx")
    daemon = machine.show("gpussl", "MainPID")
    machine.fetch()
    machine.run(f"mv {AUDIT} {AUDIT}.1; systemctl reload gpussl")
    eventually(lambda: machine.attempt(f"test -e {AUDIT}")[0] == 0)
    machine.fetch()
    for file in (f"{AUDIT}.1", AUDIT):
        records = [json.loads(line) for line in machine.run(f"cat {file}").splitlines()]
        assert [record["key"] for record in records] == ["www"]
    assert machine.attempt(f"runuser -u www-data -- cat {AUDIT}")[0] != 0
    assert machine.show("gpussl", "MainPID") == daemon
