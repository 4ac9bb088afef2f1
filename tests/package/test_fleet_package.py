"""The manual's steps for a fleet, under the packaged units and as the container examples go."""

import contextlib
import json
import re

import pytest
from host import STOCK
from machine import Machine
from support import ROOT, eventually, run
from test_containers import EXAMPLES, follow
from test_first_steps import commands_of

FLEET = ROOT / "examples/fleet"
GPU_HOST = "192.0.2.1"


def steps(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"{heading}\n")[1].split("\n#")[0]
    return [line.replace("sudo ", "") for line in commands_of(section.replace("\\\n", ""))]


def prepare(machine, packages):
    if "gpussl-fleet" not in packages:
        pytest.skip("gpussl was built without gRPC")
    machine.dpkg_install(packages["gpussl"])
    machine.install_fleet(packages["gpussl-fleet"])


def join(gpu_host, front_end):
    """A cable between the two hosts' own networks, which nothing outside them sees."""
    ends = f"eth0 netns {gpu_host.first.pid} type veth peer eth0 netns {front_end.first.pid}"
    result = run("unshare", "--net", "ip", "link", "add", *ends.split())
    if result.returncode != 0:
        pytest.skip(f"this kernel makes no veth pair: {result.stderr}")
    for machine, address in ((gpu_host, GPU_HOST), (front_end, "192.0.2.2")):
        machine.run(f"ip address add {address}/30 dev eth0; ip link set eth0 up")
    front_end.append("/etc/hosts", f"{GPU_HOST} gpu1.example.com\n")


def test_the_manual_leads_from_two_hosts_to_a_handshake(machine, packages):
    with contextlib.closing(Machine()) as web, contextlib.ExitStack() as stack:
        join(machine, web)
        for each in (machine, web):
            prepare(each, packages)
            each.boot()
            stack.callback(lambda host=each: print(host.run("journalctl -u 'gpussl*'")))
        machine.run(
            "cd /root; openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost"
            " -keyout site.key -out site.crt"
        )
        for line in steps("fleet.md", "### 2. The GPU host"):
            machine.run(f"cd /root; {line}")
        for name in ("web1.pem", "www.ref", "site.crt"):
            web.write(f"/root/{name}", machine.run(f"cat /root/{name}"))
        (site,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/fleet.md").read_text(), re.S)
        web.write("/etc/nginx/conf.d/www.conf", site)
        for line in steps("fleet.md", "### 3. Each front end"):
            web.run(f"cd /root; {line}")

        web.fetch()
        assert "the gateway at gpu1.example.com:9837 answers in" in web.run("gpussl check")
        eventually(lambda: "has 1 host(s) connected" in machine.attempt("gpussl check")[1])
        assert not web.run("ss -Hltnp | grep gpussl || :")
        gateway = machine.show("gpussl-gateway", "MainPID")
        assert machine.run(f"ps -o user:32= {gateway}").strip() == "gpussl-gateway"
        assert machine.show("gpussl", "RestrictAddressFamilies") == "AF_UNIX"
        machine.run("systemd-analyze security --threshold=16 gpussl-gateway.service")
        for user, file in (
            ("gpussl-gateway", "fleet/authority.pem"),
            ("www-data", "fleet/gateway.pem"),
        ):
            assert machine.attempt(f"runuser -u {user} cat /etc/gpussl/{file}")[0] != 0
        assert web.attempt("runuser -u www-data cat /etc/gpussl/identity.pem")[0] != 0

        machine.install_fleet(packages["gpussl-fleet"])
        assert machine.show("gpussl-gateway", "MainPID") not in (gateway, "0")
        machine.run("gpussl fleet renew /etc/gpussl/fleet; systemctl restart gpussl")
        web.fetch()
        assert "has shut them out" in machine.run("gpussl fleet revoke /etc/gpussl/fleet web1")
        assert web.attempt(f"{STOCK} curl -sk https://localhost")[0] != 0

    assert "identities in /etc/gpussl are kept" in machine.run("dpkg --purge gpussl-fleet")
    assert machine.show("gpussl-gateway", "ActiveState") == "inactive"
    machine.install_fleet(packages["gpussl-fleet"])
    machine.run("rm -r /etc/gpussl/*; dpkg --purge gpussl-fleet")
    assert not [trace for trace in machine.traces() if "gpussl-gateway" in trace]


def start_container(machine, mounts, rights, command):
    """`mounts` are SOURCE:TARGET, with :ro or without."""
    script = "mount -t tmpfs tmp /tmp; mount -t tmpfs run /run"
    for source, target, *options in (each.split(":") for each in mounts):
        script += (
            f"; mkdir -p {target}; mount --bind -o {''.join(options) or 'rw'} {source} {target}"
        )
    script += f"; mount -o remount,bind,ro /; exec setpriv --nnp {rights} {command}"
    machine.start(f"exec unshare --mount --pid --ipc --uts --fork --mount-proc sh -ec '{script}'")


def as_numbers(user, group, more):
    return f"--bounding-set=-all --reuid={user} --regid={group} --groups={more}"


@pytest.fixture
def images(machine, packages):
    """One host with what all the images have."""
    for stage in ("installed", "fleet"):
        follow(machine, stage)
    prepare(machine, packages)
    follow(machine, "nginx")
    machine.write("/etc/nginx/nginx.conf", (EXAMPLES / "nginx.conf").read_text())
    machine.append("/etc/hosts", "127.0.0.1 gateway gpu-0.gpu gpu-1.gpu\n")
    script = [
        line for line in steps("containers.md", "### The fleet's secrets") if "FLEET_" not in line
    ]
    machine.run("\n".join(["mkdir /fleet; cd /fleet", *script]))
    return machine


def expect_handshake(machine, socket):
    machine.await_port(8443)
    eventually(
        lambda: machine.attempt(f"{STOCK} curl -sk https://localhost:8443") == (0, "hello"), 60
    )
    status = f"gpussl status --json --socket {socket}"
    assert json.loads(machine.run(status))["held_keys"]["cpu"] > 0
    eventually(lambda: '"name": "web1"' in machine.run(status), 60)


def test_the_compose_files_services_reach_each_other(images):
    compose = pytest.importorskip("yaml").safe_load((FLEET / "compose.yaml").read_text())
    commands = steps("containers.md", "### A fleet with Compose")
    (chown,) = (line for line in commands if "chown" in line)
    images.run(f"cd /fleet; {chown}")
    for volume in compose["volumes"]:
        images.run(f"install -d -o gpussl -g gpussl /{volume}")
    for service in compose["services"].values():
        mounts = ["/" + re.sub(r"\$\{.*\}", "fleet", each) for each in service["volumes"]]
        if "command" not in service:
            start_container(images, mounts, "", "nginx -e stderr")
            continue
        user, group = service["user"].split(":")
        rights = as_numbers(user, group, ",".join(service.get("group_add", [group])))
        start_container(images, mounts, rights, f"gpussl {service['command']}")
    expect_handshake(images, "/gpu-host/gpussl.sock")


def test_the_manifests_pods_reach_each_other(images):
    found = pytest.importorskip("yaml").safe_load_all((FLEET / "kubernetes.yaml").read_text())
    pods = {
        each["metadata"]["name"]: each["spec"]["template"]["spec"]
        for each in found
        if "template" in each["spec"]
    }
    secrets = {
        line.split()[4]: line.split()[6]
        for line in steps("containers.md", "### A fleet with Kubernetes")
        if "create secret" in line
    }
    for name, pod in pods.items():
        group = pod["securityContext"]["fsGroup"]
        for volume in pod["volumes"]:
            folder = f"/{name}/{volume['name']}"
            images.run(f"install -d -m 3777 -g {group} {folder}")
            if secret := volume.get("secret"):
                files = f"$(find /fleet/{secrets[secret['secretName']]} -type f)"
                images.run(f"install -m {secret['defaultMode']:o} -g {group} {files} {folder}")
        for container in pod.get("initContainers", []) + pod["containers"]:
            mounts = [
                f"/{name}/{each['name']}:{each['mountPath']}"
                + (":ro" if each.get("readOnly") else "")
                for each in container["volumeMounts"]
            ]
            context = container["securityContext"]
            if "args" not in container:
                start_container(images, mounts, "", "nginx -e stderr")
                continue
            rights = as_numbers(context["runAsUser"], context["runAsGroup"], group)
            start_container(images, mounts, rights, " ".join(["gpussl", *container["args"]]))
    expect_handshake(images, "/gpu/socket/gpussl.sock")
