"""Programs whose seccomp filters kill on a call that they do not know work as without gpussl."""

import hashlib
import re

import pytest
from host import CERTIFICATE, FORCED, STOCK
from support import eventually

CONTENT = "0123456789abcdef" * 20_000
DIGEST = hashlib.sha256(CONTENT.encode()).hexdigest()
# Each program makes enough signatures in one process to count as busy under auto.
BUSY = 40
SETUPS = {
    "stock": None,
    "auto": {},
    "auto, daemon": {},
    "always": FORCED | {"device": "emulator", "legacy_api": "on"},
    "always, daemon": FORCED | {"legacy_api": "on"},
}


@pytest.fixture(params=SETUPS)
def setup(request, host):
    host.run("useradd --create-home guest; echo guest:word | chpasswd")
    host.write("/home/guest/file", CONTENT)
    if SETUPS[request.param] is not None:
        host.enable(**SETUPS[request.param])
    if "daemon" in request.param:
        host.run("for user in guest sshd nobody debian-tor; do usermod -aG gpussl $user; done")
        host.serve()
    return request.param


def expect_on_the_cpu(host, setup, pid, at_least):
    """`at_least` is how many RSA operations one process of the family has offered to gpussl."""
    status, report = host.attempt(f"gpussl check --pid {pid}")
    if setup == "stock":
        assert status == 1 and "has not loaded gpussl" in report
        return
    assert "(skipped)" in report and "is offloading" not in report, report
    counts = re.findall(r"\(skipped\): 0 of (\d+) RSA", report)
    assert max(map(int, counts), default=0) >= at_least, report
    assert "daemon" not in setup or host.operations() == 0


def expect_a_filter(host, name):
    statuses = f"for pid in $(pgrep -x {name}); do cat /proc/$pid/status; done"
    eventually(lambda: "Seccomp:\t2" in host.attempt(statuses)[1])


def test_sshd(host, setup):
    host.write("/etc/ssh/sshd_config.d/old.conf", "Ciphers +aes128-cbc\n")
    host.run(f"{STOCK} ssh-keygen -q -t ed25519 -N '' -f /root/key")
    host.run("install -D -m 644 /root/key.pub /home/guest/.ssh/authorized_keys")
    host.run("sed 's/^/localhost /' /etc/ssh/ssh_host_rsa_key.pub >/etc/ssh/ssh_known_hosts")
    host.start_service("ssh", 22)
    # The filter is on until a client has logged in.
    host.start("exec 3<>/dev/tcp/127.0.0.1/22; echo SSH-2.0-x >&3; read")
    expect_a_filter(host, "sshd")

    ssh = f"{STOCK} ssh -i /root/key -o BatchMode=yes -o UpdateHostKeys=no guest@localhost"
    assert host.run(f"{ssh} cat file") == CONTENT
    # Each change of keys has a signature.
    ssh += " -c aes128-cbc -m hmac-sha1 -o KexAlgorithms=curve25519-sha256 -o RekeyLimit=16"
    session = host.start(f"{ssh} 'sha256sum file; cat'")
    assert session.stdout.readline().startswith(DIGEST)
    for number in range(BUSY):
        print(number, "x" * 2000, file=session.stdin, flush=True)
        assert session.stdout.readline() == f"{number} {'x' * 2000}\n"
    # Only its AES and HMAC come to gpussl: a skipped program keeps OpenSSL's own legacy API.
    expect_on_the_cpu(host, setup, "$(cat /run/sshd.pid)", 0)


FTP_CLIENT = """
import ftplib, hashlib, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[1])
context.maximum_version = ssl.TLSVersion.TLSv1_2
context.set_ciphers("ECDHE-RSA-AES128-SHA")
client = ftplib.FTP_TLS("localhost", "guest", "word", context=context)
client.prot_p()
for _ in range(int(sys.argv[2])):
    digest = hashlib.sha256()
    client.retrbinary("RETR file", digest.update)
    print(digest.hexdigest(), flush=True)
sys.stdin.read()
"""


def test_vsftpd(host, setup):
    # Without reuse, each transfer has a full handshake.
    host.append("/etc/vsftpd.conf", "ssl_enable=YES\nssl_ciphers=HIGH\nrequire_ssl_reuse=NO\n")
    host.start_service("vsftpd", 21)
    host.write("/root/client.py", FTP_CLIENT)
    client = host.start(f"{STOCK} python3 /root/client.py {CERTIFICATE} {BUSY}")
    assert [client.stdout.readline().strip() for _ in range(BUSY)] == [DIGEST] * BUSY
    expect_on_the_cpu(host, setup, "$(pgrep -ox vsftpd)", BUSY)

    # Debian turns the filter off. With it, Debian 12's vsftpd dies at any handshake or transfer,
    # on the C library's own calls, so logging in is all that there is to compare.
    host.append("/etc/vsftpd.conf", "seccomp_sandbox=YES\n")
    host.append("/etc/vsftpd.conf", "force_local_logins_ssl=NO\nlisten_port=2121\n")
    host.start("exec vsftpd")
    host.await_port(2121)
    login = "c = ftplib.FTP(); c.connect('localhost', 2121); c.login('guest', 'word')"
    client = host.start(
        f'python3 -uc "import ftplib, sys; {login}; print(c.pwd()); sys.stdin.read()"'
    )
    assert client.stdout.readline() == "/home/guest\n"
    expect_a_filter(host, "vsftpd")


# Tor signs three new certificates each time that this setting changes.
TOR_CLIENT = """
import socket, sys
control = socket.create_connection(("127.0.0.1", 9051))
commands = ["AUTHENTICATE " + open("/run/tor/control.authcookie", "rb").read().hex()]
commands += [f"SETCONF SafeLogging={turn % 2}" for turn in range(int(sys.argv[1]))]
for command in commands:
    control.sendall(command.encode() + b"\\r\\n")
    assert control.recv(100) == b"250 OK\\r\\n"
"""


def test_tor(host, setup):
    relay = "ORPort 127.0.0.1:9001\nAddress 127.0.0.1\nPublishServerDescriptor 0\nExitRelay 0\n"
    log = "/var/log/tor/log"
    host.append("/etc/tor/torrc", f"Sandbox 1\nDisableNetwork 1\nLog notice file {log}\n")
    host.append("/etc/tor/torrc", f"ControlPort 9051\n{relay}")
    host.run("service tor start")
    eventually(lambda: "Bootstrapped 0%" in host.attempt(f"cat {log}")[1])
    expect_a_filter(host, "tor")
    host.run(f"{STOCK} python3 - 5", TOR_CLIENT.encode())
    expect_on_the_cpu(host, setup, "$(cat /run/tor/tor.pid)", 15)
