"""The PKCS#11 page's commands, and a user who follows them with a daemon of the test's own."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from held_site import KINDS, NO_GPU, NOBODY, openssl
from support import BUILD, ROOT, Daemon, as_user, environment

MODULE = BUILD / "gpussl-pkcs11.so"
INSTALLED = "/usr/lib/x86_64-linux-gnu/pkcs11/gpussl-pkcs11.so"
PAGE = (ROOT / "docs/pkcs11.md").read_text()


def recipe(heading, number=0):
    """Returns one of the blocks of commands under that heading."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[number]


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            assert "CI" not in os.environ, f"{program} is missing"
            pytest.skip(f"needs {program}")


def make_signer(folder, kind):
    """Writes signer.key, and signer.crt with a chain for localhost that leads to root.crt."""
    issuer = []
    for name in ("root", "middle", "signer"):
        is_last = name == "signer"
        request = ["req", "-x509", "-nodes", "-newkey", *KINDS[kind if is_last else "p256"]]
        request += ["-subj", "/CN=localhost" if is_last else f"/CN={name}", *issuer]
        issuer = ["-CA", folder / f"{name}.crt", "-CAkey", folder / f"{name}.key"]
        openssl(*request, "-out", issuer[1], "-keyout", issuer[3])
    with (folder / "signer.crt").open("a") as chain:
        chain.write((folder / "middle.crt").read_text())


class User:
    """An ordinary user, whose daemon runs as that user too, so that sudo has nothing to add."""

    def __init__(self, home, kind):
        self.home = home
        self.uid = NOBODY if os.geteuid() == 0 else None
        for file in (MODULE, BUILD / "gpussl"):
            shutil.copy(file, home)
        shutil.copytree(ROOT / "examples/pkcs11", home / "examples/pkcs11")
        make_signer(home, kind)
        (home / "message").write_bytes(os.urandom(5000))
        self.give(home, *home.rglob("*"))
        self.daemon = Daemon(home / "gpussl.sock", NO_GPU)
        self.daemon.options = ["--keys", home / "keys"]
        self.run(recipe("Adding a key"))
        self.daemon.start(home / "gpussl", self.uid)

    def give(self, *paths):
        for path in paths:
            os.chown(path, self.uid or -1, -1)

    def start(self, script, **options):
        module = str(self.home / MODULE.name)
        sudo = f'sudo() {{ "./$@" --keys {shlex.quote(str(self.home / "keys"))}; }}'
        variables = {"HOME": self.home, "USER": self.uid or os.geteuid(), "MODULE": module}
        whole = sudo + "\n" + script.replace(INSTALLED, module)
        return subprocess.Popen(
            [*as_user(self.uid), "bash", "-euo", "pipefail", "-c", whole],
            cwd=self.home,
            env=environment(GPUSSL_SOCKET=self.daemon.socket, **variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            **options,
        )

    def run(self, script):
        with self.start(script) as process:
            said = process.communicate(timeout=300)[0]
        assert process.returncode == 0, f"{script}\n{said}"
        return said

    def replace_key(self):
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        self.run(
            f"openssl req -x509 {key} -keyout next.key -out next.crt\n"
            "sudo gpussl key add signer --in next.key --cert next.crt --out signer.ref --replace"
        )

    def uses(self):
        return self.daemon.status()["held_keys"]["cpu"]

    def expect_signed_message(self):
        key, signature = self.home / "signer.key", self.home / "message.sig"
        openssl("dgst", "-sha256", "-prverify", key, "-signature", signature, self.home / "message")


@pytest.fixture
def user(kind):
    with tempfile.TemporaryDirectory(prefix="gpussl-", dir="/tmp") as home:
        user = User(Path(home), kind)
        yield user
        user.daemon.kill()
