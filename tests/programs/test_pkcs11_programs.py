"""The PKCS#11 page's recipes for the heavier programs.

Only OpenSSH needs the throwaway host, for its users. The others are this machine's own.
"""

import os
import re
import signal
import zipfile

import pytest
from held_site import openssl
from pkcs11_recipes import INSTALLED, MODULE, PAGE, make_signer, need, recipe, user  # noqa: F401

KINDS = ["rsa2048", "p256"]
ZONE = """$TTL 3600
example.com. SOA ns.example.com. admin.example.com. 1 3600 600 86400 600
example.com. NS ns.example.com.
ns.example.com. A 192.0.2.1
"""
# Java then starts sooner.
QUICK_JAVA = "export JAVA_TOOL_OPTIONS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC'\n"


@pytest.mark.parametrize("kind", KINDS)
def test_openssh(host, tmp_path, kind):
    make_signer(tmp_path, kind)
    host.run(f"install -D /dev/stdin {INSTALLED}", MODULE.read_bytes())
    host.run("useradd -m -G gpussl -p x alice")
    for name in ("signer.key", "signer.crt"):
        host.write(f"/home/alice/{name}", (tmp_path / name).read_text())
    adding = recipe("Adding a key")
    host.run("cd /home/alice; USER=alice\n" + adding.replace("sudo ", "") + "rm signer.key")
    host.serve()

    def as_alice(script):
        host.write("/home/alice/script", adding.splitlines()[-1] + "\n" + script)
        return host.run("runuser -l alice -c 'bash -eo pipefail script'")

    as_alice("ssh-keygen -q -t ed25519 -N '' -f alice\n" + recipe("OpenSSH"))
    host.run("cp /home/alice/signer.pub /etc/ssh")
    host.append("/etc/ssh/sshd_config", "TrustedUserCAKeys /etc/ssh/signer.pub\n")
    host.start_service("ssh", 22)
    as_alice("mkdir -p -m 700 .ssh; ssh-keyscan localhost >.ssh/known_hosts")
    assert as_alice("ssh -i alice localhost whoami") == "alice\n"
    as_alice("install -m 600 signer.pub .ssh/authorized_keys")
    assert as_alice(recipe("OpenSSH", 1)) == "alice\n"
    assert host.run("gpussl key list signer").split()[-2] == "2"


@pytest.mark.parametrize("kind", KINDS)
def test_java(user):  # noqa: F811
    need("java", "keytool", "jarsigner")
    jar = user.home / "app.jar"
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr("hello.txt", "hello")
    user.give(jar)
    said = user.run(QUICK_JAVA + recipe("Java"))
    assert "contains 1 entry" in said and "signer, PrivateKeyEntry" in said
    with zipfile.ZipFile(jar) as archive:
        archive.extractall(user.home)
    (block,) = (path for path in user.home.glob("META-INF/SIGNER.*") if path.suffix != ".SF")
    trust = ["-CAfile", user.home / "root.crt"]
    signed = ["-inform", "DER", "-in", block, "-binary", "-content", block.with_suffix(".SF")]
    openssl("cms", "-verify", "-purpose", "any", *trust, *signed)

    before = user.uses()
    serving = QUICK_JAVA + "exec " + recipe("Java", 1).replace("8443", "0")
    with user.start(serving) as server:
        try:
            port = next(line for line in server.stdout if "Listening" in line).split()[-1]
            client = ["s_client", "-quiet", "-verify_return_error", "-connect", f"127.0.0.1:{port}"]
            for version in ("-tls1_2", "-tls1_3"):
                assert openssl(*client, *trust, version) == "Hello from Java\n"
            assert user.uses() == before + 2
            user.replace_key()
            assert openssl(*client, *trust) == "Hello from Java\n"
        finally:
            os.kill(server.pid, signal.SIGKILL)


@pytest.mark.parametrize("kind", ["rsa2048"])
def test_go(user):  # noqa: F811
    need("go")
    user.run("export CGO_CFLAGS=-O0\n" + recipe("Go"))
    user.expect_signed_message()

    make_signer(user.home, "p384")
    user.run(recipe("Adding a key").replace("--allow", "--replace --allow"))
    user.run(recipe("Go").splitlines()[-1])
    user.expect_signed_message()
    assert user.uses() == 2


@pytest.mark.parametrize("kind", KINDS)
def test_knot(user, kind):  # noqa: F811
    need("keymgr", "kzonesign", "kzonecheck", "p11tool")
    (user.home / "example.com.zone").write_text(ZONE)
    script = recipe("Knot DNS")
    if kind == "p256":
        script = script.replace("RSASHA256", re.search(r"the algorithm is `(\w+)`", PAGE)[1])
    user.run(script + "kzonecheck --dnssec on -o example.com signed/example.com.zone")
    signatures = re.findall(
        r"\sRRSIG\s+[A-Z]+ \d", (user.home / "signed/example.com.zone").read_text()
    )
    assert user.uses() == len(signatures) >= 6
