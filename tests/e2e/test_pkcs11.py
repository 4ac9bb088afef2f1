"""The PKCS#11 module's file, and the manual's recipes for the lighter programs."""

import os
import re
import signal
import subprocess

import pytest
from fleet import ME, needs_grpc
from held_site import openssl, succeed
from pkcs11_recipes import MODULE, PAGE, need, recipe, user  # noqa: F401
from support import run

# Every program that looks for any token does this. The module would wait longer than it is let.
LIST_SLOTS = 'GPUSSL_KEY_WAIT_MS=60000 timeout 50 pkcs11-tool --module "$MODULE" --list-slots'


def test_it_exports_only_the_standards_symbols_and_needs_only_libcrypto():
    symbols = succeed(run("nm", "--dynamic", "--defined-only", "--just-symbols", MODULE))
    assert symbols.split() == ["C_GetFunctionList", "C_GetInterface", "C_GetInterfaceList"]
    needed = re.findall(r"NEEDED +([a-z_]+)", succeed(run("objdump", "-p", MODULE)))
    assert set(needed) <= {"libcrypto", "libc", "libm", "libgcc_s", "ld"}


@pytest.mark.parametrize("kind", ["rsa2048", "p384"])
def test_pkcs11_tool(user, kind):  # noqa: F811
    need("pkcs11-tool")
    script = recipe("pkcs11-tool")
    if kind != "rsa2048":
        option = re.search(r"sign with `(--mechanism .*?)`", PAGE)[1]
        script = script.replace("--mechanism SHA256-RSA-PKCS", option)
    said = user.run(script)
    assert "No errors" in said and "signer issuer 1" in said
    if kind == "rsa2048":
        assert "SHA256-RSA-PKCS: OK" in said and said.count("RSA-PKCS-OAEP: ") == 2, said
    user.expect_signed_message()


@pytest.mark.parametrize("kind", ["rsa2048", "p256", "ed25519"])
def test_gnutls(user):  # noqa: F811
    need("p11tool", "certtool")
    assert "Verifying against public key in the token... ok" in user.run(recipe("GnuTLS"))
    new = user.home / "new.crt"
    openssl("verify", "-check_ss_sig", "-CAfile", new, new)
    key = user.home / "signer.key"
    assert openssl("x509", "-pubkey", "-noout", "-in", new) == openssl(
        "pkey", "-pubout", "-in", key
    )
    export = 'p11tool --provider "$MODULE" --export "pkcs11:object=signer;type=cert"'
    assert user.run(export).strip() == new.read_text().strip()


@pytest.mark.parametrize("kind", ["p256"])
def test_a_user_who_is_not_admitted_is_told_by_the_slot(user):  # noqa: F811
    need("pkcs11-tool")
    user.daemon.socket.chmod(0)
    said = user.run(LIST_SLOTS)
    assert re.fullmatch(r"Available slots:\n.*add this user to its group\n +\(empty\)\n", said)


@pytest.mark.parametrize("kind", ["p256"])
def test_a_program_waits_only_for_a_daemon_that_has_just_stopped(user):  # noqa: F811
    need("pkcs11-tool")
    for number in (signal.SIGTERM, signal.SIGKILL):
        user.daemon.process.send_signal(number)
        user.daemon.process.communicate()
        if number == signal.SIGKILL:
            os.utime(user.home, (0, 0))
        with user.start(LIST_SLOTS) as program:
            with pytest.raises(subprocess.TimeoutExpired):
                program.wait(0.3)
            user.daemon.start(user.home / "gpussl", user.uid)
            assert re.search(r"token label +: gpussl", program.communicate()[0])

    user.daemon.process.terminate()
    user.daemon.process.wait()
    os.utime(user.home, (0, 0))
    assert "is not running" in user.run(LIST_SLOTS)


@needs_grpc
def test_behind_a_relay_the_token_has_the_fleets_keys(fleet, folder):
    need("pkcs11-tool")
    key, _ = fleet.hold("www", "rsa2048")
    fleet.hold("elsewhere", allow=[f"{ME}@mail1"])
    centre, _, relay = fleet.whole()

    def tool(*words):
        return succeed(run("pkcs11-tool", "--module", MODULE, *words, GPUSSL_SOCKET=relay.socket))

    def labels():
        return re.findall(r"label: +(.*)", tool("--list-objects"))

    assert labels() == ["www"] * 3  # Both halves, and the certificate.
    files = ["--input-file", key, "--output-file", folder / "signature"]
    tool("--sign", "--mechanism", "SHA256-RSA-PKCS", *files)
    openssl("dgst", "-sha256", "-prverify", key, "-signature", folder / "signature", key)
    assert [(line["key"], line["host"]) for line in centre.audit()] == [("www", "web1")]

    fleet.key("allow", "elsewhere", f"{ME}@web1")
    fleet.key("remove", "www")
    assert labels() == ["elsewhere"] * 3


def test_with_no_daemon_the_slot_is_as_the_manual_shows(folder):
    need("pkcs11-tool")
    socket = folder / "no/s"
    result = run("pkcs11-tool", "--module", MODULE, "--list-slots", GPUSSL_SOCKET=socket)
    assert result.stdout.replace(str(socket), "/run/gpussl/gpussl.sock") in PAGE
    assert "(empty)" in result.stdout and not result.stderr
