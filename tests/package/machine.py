"""A throwaway host that can boot systemd, and boot it again."""

import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from host import KEY, STOCK, Host
from support import BUILD, eventually, run

AUDIT = "/var/log/gpussl/audit.jsonl"
CONFIGURATION = "/etc/ssl/openssl.cnf"
EMULATOR = "Environment=GPUSSL_DEVICE=emulator"
# The emulator is slower than a core, so nothing would go to it otherwise.
ENABLE = "gpussl enable --set offload=always --set deadline_ms=60000"
# Debian's own units and generators would start all its servers, and look for hardware.
ONLY_THE_JOURNAL = """
rm -rf /{etc,lib}/systemd/system/*.wants /lib/systemd/system-generators
mkdir /etc/systemd/system/sysinit.target.wants
ln -s /lib/systemd/system/systemd-journald.service /etc/systemd/system/sysinit.target.wants
"""


def make_cgroup():
    """A new one, under this process's own."""
    mount = re.search(r"^\S+ (\S+) cgroup2 rw", Path("/proc/mounts").read_text(), re.M)
    own = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    if not mount or not own:
        pytest.skip("systemd needs a writable cgroup2 hierarchy")
    return Path(tempfile.mkdtemp(prefix="gpussl-", dir=mount[1] + own[1]))


def remove_cgroup(cgroup):
    eventually(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    for folder in sorted(cgroup.glob("**/"), reverse=True):
        folder.rmdir()


class Machine(Host):
    def __init__(self):
        self.cgroup = self.systemd = None
        super().__init__()
        self.run(ONLY_THE_JOURNAL)

    def close(self):
        super().close()
        if self.cgroup:
            remove_cgroup(self.cgroup)

    def inside(self, script):
        if self.systemd is None:
            return super().inside(script)
        enter = f'exec nsenter -t {self.systemd} --mount --pid bash -eo pipefail -c "$0"'
        return [*super().inside(enter), script]

    def boot(self):
        self.cgroup = make_cgroup()
        self.write("/boot.sh", Path(__file__).with_name("boot_systemd.sh").read_text())
        unshare = "unshare --mount --pid --cgroup --fork --mount-proc"
        join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self.cgroup]
        self.spawn([*join, *self.inside(f"exec {unshare} bash /boot.sh")])
        self.systemd = int(eventually(lambda: self.attempt("pgrep -ox systemd")[1]))
        assert "devtmpfs" not in self.run("findmnt -no FSTYPE /dev"), "that /dev is the real one"
        states = ("running\n", "degraded\n")
        eventually(lambda: self.attempt("systemctl is-system-running")[1] in states)

    def reboot(self):
        first, self.systemd = self.systemd, None
        self.run(f"kill -KILL {first}")
        remove_cgroup(self.cgroup)
        eventually(lambda: self.attempt("pgrep -x systemd")[0] != 0)
        self.boot()

    def dpkg_install(self, package):
        self.run("cat >/tmp/package.deb", package.read_bytes())
        return self.run("dpkg --install /tmp/package.deb; rm /tmp/package.deb")

    def install_fleet(self, package):
        """This host has no network, so it is handed gRPC's libraries."""
        libraries = re.findall(r"=> (/\S+)", run("ldd", BUILD / "gpussl-grpc.so").stdout)
        archive = subprocess.check_output(["tar", "-chP", *libraries])
        self.run("tar -xP --skip-old-files --keep-directory-symlink; ldconfig", archive)
        self.run("cat >/tmp/package.deb", package.read_bytes())
        return self.run("dpkg --install --force-depends /tmp/package.deb; rm /tmp/package.deb")

    def show(self, unit, name):
        return self.run(f"systemctl show --value -p {name} {unit}").strip()

    def drop_in(self, unit, lines):
        """As systemctl edit would."""
        self.run(f"mkdir -p /etc/systemd/system/{unit}.service.d")
        self.write(f"/etc/systemd/system/{unit}.service.d/override.conf", f"[Service]\n{lines}\n")
        self.attempt("systemctl daemon-reload")

    def traces(self):
        """Every file and account that has gpussl in its name."""
        files = "find / /run -xdev -iname '*gpussl*'"
        return sorted(
            set(self.run(f"{files}; grep -h gpussl /etc/{{passwd,group}} || :").splitlines())
        )

    def add_server(self):
        """Debian's nginx, with a certificate and the right to use the daemon."""
        self.run("make-ssl-cert generate-default-snakeoil --force-overwrite")
        site = "server { listen 443 ssl; include snippets/snakeoil.conf; return 200 hello; }"
        self.write("/etc/nginx/conf.d/tls.conf", site)
        self.run("usermod -aG gpussl www-data")

    def hold_the_servers_key(self, options=""):
        self.run(
            f"gpussl key add www --in {KEY} --out /etc/nginx/www.ref --allow www-data {options}"
        )
        self.run(
            f"sed -i 's#{KEY}#/etc/nginx/www.ref#' /etc/nginx/snippets/snakeoil.conf; rm {KEY}"
        )

    def fetch(self, port=443):
        assert self.run(f"{STOCK} curl -sk https://localhost:{port}") == "hello"

    def fetch_offloads(self, port=443):
        before = self.operations()
        self.fetch(port)
        return self.operations() == before + 1
