"""The packaged units, read and run by systemd, with the emulator for a GPU."""

import re

import pytest
from host import STOCK
from machine import EMULATOR, ENABLE
from support import eventually

# Stands in for NVIDIA's and the kernel's tools, and notes who called it.
STAND_IN = '#!/bin/sh\necho "$(id -un) ${0##*/} $*" >>/run/calls\n'
TWO_GPUS = """
for gpu in 0 3; do
  mkdir -p /fake/nvidia/gpus/0$gpu:00.0
  printf 'Model: \t\t GPU\nDevice Minor: \t %s\n' $gpu >/fake/nvidia/gpus/0$gpu:00.0/information
done
"""


@pytest.fixture
def machine(machine, packages):
    machine.dpkg_install(packages["gpussl"])
    return machine


def test_systemd_finds_no_fault_and_little_exposure(machine):
    units = "/lib/systemd/system/gpussl*"
    assert machine.run(f"systemd-analyze verify --man=no {units}") == ""
    # The threshold is in tenths, on a scale from 0 to 10.
    for unit in ("gpussl", "gpussl-metrics"):
        machine.run(f"systemd-analyze security --offline=yes --threshold=20 {unit}.service")


def test_after_a_reboot_devices_come_first_then_the_daemon_then_the_servers(machine):
    for tool in ("modprobe", "nvidia-modprobe"):
        machine.write(f"/usr/local/sbin/{tool}", STAND_IN)
    machine.run(f"chmod +x /usr/local/sbin/*; {TWO_GPUS}")
    machine.drop_in("gpussl-devices", "BindPaths=/fake:/proc/driver")
    machine.drop_in("gpussl", EMULATOR)
    machine.add_server()
    machine.boot()
    machine.run(f"systemctl enable --now gpussl nginx; {ENABLE}")
    machine.reboot()

    assert machine.run("cat /run/calls").splitlines() == [
        "root modprobe --quiet --use-blacklist --all nvidia nvidia_uvm",
        *(f"root nvidia-modprobe -c {minor}" for minor in (255, 0, 3)),
        "root nvidia-modprobe -u -c 0",
    ]
    moments = [
        int(machine.show(unit, f"{event}TimestampMonotonic"))
        for unit, event in (
            ("gpussl-devices", "InactiveEnter"),
            ("gpussl", "InactiveExit"),
            ("gpussl", "ActiveEnter"),
            ("nginx", "InactiveExit"),
        )
    ]
    assert moments[0] > 0 and moments == sorted(moments)
    assert machine.fetch_offloads()
    status = machine.run(f"cat /proc/{machine.show('gpussl', 'MainPID')}/status")
    assert re.findall(r"(?:CapBnd|NoNewPrivs|Seccomp):\s+0*(\d)\n", status) == ["0", "1", "2"]


def test_a_driver_that_loads_after_the_daemon_is_not_denied_to_it(machine):
    """The stand-in driver is a line in /proc/devices, with a number that no real one has."""
    taken = re.findall(r"\d+", machine.run("sed '/^Block/q' /proc/devices"))
    major = next(number for number in range(240, 255) if str(number) not in taken)
    machine.write("/usr/local/sbin/modprobe", "#!/bin/sh\n[ ! -e /dev/nvidiactl ] || sh /load\n")
    machine.write("/load", f"sed '1a {major} nvidia-uvm' /devices.before >/devices")
    machine.run("chmod +x /usr/local/sbin/modprobe; tee /devices{,.before} </proc/devices")
    machine.add_server()
    machine.hold_the_servers_key()
    machine.boot()
    machine.run("mount --bind /devices /proc/devices; systemctl start gpussl")
    daemon = machine.show("gpussl", "MainPID")
    join = f"echo $$ >/sys/fs/cgroup{machine.show('gpussl', 'ControlGroup')}/cgroup.procs"

    def is_denied():
        said = machine.attempt(f"{join}; cat /dev/late")[1]
        assert "not permitted" in said or "No such device" in said, said
        return "not permitted" in said

    machine.run(f"mknod /dev/late c {major} 0")
    if not is_denied():
        pytest.skip("this kernel does not let systemd filter devices")
    machine.run("touch /dev/nvidiactl")
    eventually(lambda: not is_denied(), 60)
    assert machine.show("gpussl", "MainPID") == daemon
    assert machine.show("gpussl", "DevicePolicy") == "closed"


def test_a_killed_daemon_returns_and_a_chroot_reaches_it(machine):
    machine.drop_in("gpussl", EMULATOR)
    machine.add_server()
    machine.run("cat /etc/ssl/{certs,private}/ssl-cert-snakeoil.* >/etc/haproxy/site.pem")
    site = "frontend site\n bind :443 ssl crt /etc/haproxy/site.pem\n"
    answer = " http-request return status 200 content-type text/plain string hello\n"
    machine.append("/etc/haproxy/haproxy.cfg", site + answer)
    machine.boot()
    machine.run("systemd-tmpfiles --create haproxy.conf")
    machine.run(f"usermod -aG gpussl haproxy; {ENABLE}; systemctl start gpussl haproxy")
    assert machine.run("readlink /proc/$(pgrep -nx haproxy)/root") == "/var/lib/haproxy\n"
    assert machine.fetch_offloads()
    machine.run("kill -KILL " + machine.show("gpussl", "MainPID"))
    machine.fetch()
    eventually(lambda: machine.show("gpussl", "NRestarts") == "1")
    eventually(lambda: machine.show("gpussl", "ActiveState") == "active")
    eventually(machine.fetch_offloads)


def test_metrics_are_served_by_another_user_and_outlive_the_daemon(machine):
    machine.drop_in("gpussl", EMULATOR)
    machine.boot()
    machine.run("systemctl start gpussl gpussl-metrics")
    machine.await_port(9836)
    assert "\ngpussl_up 1\n" in machine.run("curl -s 127.0.0.1:9836/metrics")
    owner = machine.run("ps -o uid= " + machine.show("gpussl-metrics", "MainPID")).strip()
    assert owner not in machine.run("id -u root gpussl").split()
    machine.run("systemctl stop gpussl")
    assert "\ngpussl_up 0\n" in machine.run("curl -s 127.0.0.1:9836/metrics")


def test_without_a_gpu_the_servers_start_all_the_same(machine):
    machine.add_server()
    machine.run("systemctl enable gpussl nginx; gpussl enable")
    machine.boot()
    machine.fetch()
    assert machine.show("gpussl", "ActiveState") != "active"
    assert machine.show("gpussl-devices", "Result") == "success"
    eventually(lambda: "driver" in machine.run(f"{STOCK} journalctl -u gpussl"))
