"""Identities: which are refused and with what cause, and their renewal and revocation."""

import os
import signal
import ssl
import stat
import subprocess
import textwrap
import time

from fleet import GPUSSL, Fleet, needs_grpc
from held_site import expect_failure, files_under, openssl, succeed
from support import eventually, run

pytestmark = needs_grpc

IMPATIENT = {"GPUSSL_KEY_WAIT_MS": 1}
NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]


def issue(issuer, name, extensions="", seconds=86400):
    """Returns a key and its certificate, as an operator's own authority would make them."""
    work = issuer.parent / f"issuing-{name}"
    work.mkdir()
    (work / "index").touch()
    (work / "cnf").write_text(
        f"[ca]\ndefault_ca=own\n[own]\ndatabase={work}/index\nnew_certs_dir={work}\n"
        f"serial={work}/serial\nrand_serial=yes\ndefault_md=sha256\npolicy=any\n"
        f"x509_extensions=more\n[any]\ncommonName=supplied\n[more]\n{extensions}\n"
    )
    key = openssl("req", "-new", *NEW_KEY, "-subj", f"/CN={name}", "-out", work / "request")
    end = time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + seconds))
    words = ["-config", work / "cnf", "-cert", issuer, "-keyfile", issuer, "-in", work / "request"]
    dates = ["-startdate", "20200101000000Z", "-enddate", end]
    return key + openssl("ca", "-batch", "-notext", *words, *dates)


def certificate_in(path):
    return openssl("x509", "-in", path)


def short_lived(fleet, name, seconds):
    root = fleet.authority / "authority.pem"
    path = fleet.folder / f"{name}.pem"
    path.write_text(issue(root, name, seconds=seconds) + certificate_in(root))
    return path


def check(daemon):
    return daemon.client(GPUSSL, "check", GPUSSL_OFFLOAD="never")


def test_a_wrong_identity_is_refused_with_its_cause_and_harms_nobody(fleet, folder):
    _, reference = fleet.hold()
    centre, gateway, good = fleet.whole()
    (folder / "other").mkdir()
    stranger = Fleet(folder / "other").invite("web2")
    trusting = folder / "trusting.pem"
    trusting.write_text(stranger.read_text() + certificate_in(fleet.authority / "authority.pem"))
    unnamed = folder / "unnamed.pem"
    root = fleet.authority / "authority.pem"
    unnamed.write_text(issue(root, "web*") + certificate_in(root))
    causes = {
        stranger: "its certificate is from another authority",
        trusting: "it does not accept this host's identity",
        short_lived(fleet, "web3", -60): "its certificate expired on",
        fleet.authority / "gateway.pem": "is not for a host",
        unnamed: "its certificate names no host",
    }
    for number, (identity, cause) in enumerate(causes.items()):
        relay = fleet.relay(gateway, name=f"wrong{number}", identity=identity)
        relay.await_problem(cause)
        expect_failure(relay.sign(reference, **IMPATIENT), cause)
        assert check(relay).returncode == 1 and cause in check(relay).stdout
        relay.end()
        succeed(good.sign(reference))
    assert {line["host"] for line in centre.audit()} == {"web1"}
    assert list(eventually(centre.hosts)) == ["web1"]
    assert "turned away web2: its certificate is from another authority" in gateway.said()
    assert "did not return a certificate" not in gateway.said()


def test_a_host_cannot_pass_for_a_gateway_nor_a_gateway_for_another(fleet):
    centre = fleet.centre()
    words = ["--listen", "127.0.0.1:0", "--socket", centre.folder / "gateway.sock"]
    result = run(GPUSSL, "gateway", *words, "--identity", fleet.invite("localhost"))
    expect_failure(result, "is not for a gateway", 1)

    fleet.manage("renew", "--name", "gpu1.test")
    relay = fleet.relay(fleet.gateway(centre))
    relay.await_problem("its certificate is for gpu1.test, and not for 127.0.0.1")
    # Neither end is restarted.
    fleet.manage("renew", "--name", "127.0.0.1")
    relay.await_gateways()


def test_a_host_is_shut_out_when_the_command_returns_and_may_be_invited_again(fleet):
    _, reference = fleet.hold()
    centre, gateway, relay = fleet.whole()
    other = fleet.relay(gateway, name="web2").await_gateways()
    succeed(relay.sign(reference))

    assert "has shut them out" in fleet.manage("revoke", "WEB1")
    assert relay.sign(reference, **IMPATIENT).returncode != 0
    relay.await_problem("it has been shut out")
    succeed(other.sign(reference))
    assert [line["host"] for line in centre.audit()] == ["web1", "web2"]
    eventually(lambda: "shut out" in centre.gateway()["last_failure"])

    # The list outlasts a renewal of the gateway's identity, and a restart.
    fleet.manage("renew")
    assert gateway.end(signal.SIGTERM) == 0
    gateway.start()
    eventually(lambda: "turned away web1" in gateway.said())
    fleet.invite("web1")
    succeed(relay.await_gateways().sign(reference))
    states = [(line.split()[0], line.split()[-1]) for line in fleet.manage("list").splitlines()[1:]]
    assert states == [("web1", "revoked"), ("web2", "valid"), ("web1", "valid")]


def test_revoke_confirms_nothing_while_a_gateway_obeys_any_earlier_file(fleet):
    _, reference = fleet.hold()
    _, gateway, relay = fleet.whole()
    gateway.send(signal.SIGSTOP)
    fleet.manage("renew")
    command = [GPUSSL, "fleet", "revoke", fleet.authority, "web1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as revoking:
        eventually((fleet.authority / "revoked.pem").exists)
        time.sleep(0.3)
        assert revoking.poll() is None
        gateway.send(signal.SIGCONT)
        assert "has shut them out" in revoking.communicate(timeout=60)[0]
    assert relay.sign(reference, **IMPATIENT).returncode != 0


def test_a_list_of_revoked_certificates_is_obeyed_or_refused_and_never_passed_over(fleet, folder):
    clean = (fleet.authority / "gateway.pem").read_text()
    (identity := folder / "copy.pem").write_text(clean)
    centre = fleet.centre()
    gateway = fleet.gateway(centre, identity=identity)
    relay = fleet.relay(gateway)
    fleet.manage("revoke", "web1")
    crl = (fleet.authority / "revoked.pem").read_text()
    for text in (clean + textwrap.indent(crl, "  "), clean.rstrip() + crl):
        identity.write_text(clean)
        relay.await_gateways()
        identity.write_text(text)
        relay.await_problem("it has been shut out")
    der = ssl.PEM_cert_to_DER_cert(crl.replace("X509 CRL", "CERTIFICATE"))
    for tail, cause in ((der, "openssl crl -inform der"), (b"x" + crl.encode(), "begin its line")):
        identity.write_bytes(clean.encode() + tail)
        eventually(lambda cause=cause: cause in centre.gateway()["problem"])
        assert check(centre).returncode == 1


def test_a_file_that_would_not_work_does_not_replace_one_that_does(fleet):
    _, reference = fleet.hold()
    _, _, relay = fleet.whole()
    for wrong, cause in (
        (fleet.authority / "gateway.pem", "is not for a host"),
        (short_lived(fleet, "web3", -60), "expired on"),
    ):
        (fleet.folder / "web1.pem").write_text(wrong.read_text())
        eventually(lambda cause=cause: cause in relay.fleet()["problem"])
        succeed(relay.sign(reference))
        assert "the last identity stays in force" in check(relay).stdout


def test_a_relay_warns_of_its_gateways_expiry_until_that_is_renewed(fleet):
    fleet.manage("renew", "--days", 2)
    _, gateway, relay = fleet.whole()
    warning = f"the identity of the gateway at 127.0.0.1:{gateway.port} expires on"
    assert warning in succeed(check(relay))
    assert 'expiry_timestamp_seconds{role="gateway"' in relay.ask("--prometheus")
    fleet.manage("renew")
    eventually(lambda: warning not in succeed(check(relay)))


def test_an_identity_warns_before_it_expires_and_then_loses_its_stream(fleet):
    _, reference = fleet.hold()
    centre = fleet.centre()
    gateway = fleet.gateway(centre)
    identity = short_lived(fleet, "web1", 3600)
    relay = fleet.relay(gateway, identity=identity).await_gateways()
    assert "renew it with gpussl fleet invite" in succeed(check(relay))
    eventually(lambda: "the identity of the host web1 expires on" in succeed(check(centre)))
    expires = relay.fleet()["expires"]
    metric = "gpussl_identity_expiry_timestamp_seconds"
    assert f'{metric}{{role="relay",name="web1"}} {expires}\n' in relay.ask("--prometheus")

    # A file that is no identity changes nothing.
    identity.write_text("half a file")
    eventually(lambda: "the last identity stays in force" in relay.said())
    succeed(relay.sign(reference))
    short_lived(fleet, "web2", 4).replace(identity)
    eventually(lambda: "web2" in centre.hosts())
    relay.await_problem("expired on")
    assert "turned away web2: its certificate expired on" in gateway.said()


def test_an_operators_own_authority_works_however_its_files_are_saved(fleet, folder):
    _, reference = fleet.hold()
    root, middle = folder / "root.pem", folder / "middle.pem"
    root.write_text(openssl("req", "-x509", *NEW_KEY, "-subj", "/CN=Root"))
    middle.write_text(issue(root, "Middle", "basicConstraints=critical,CA:TRUE"))
    chain = certificate_in(root) + certificate_in(middle)
    own, hosts = folder / "own.pem", folder / "hosts.pem"
    own.write_text(issue(middle, "gpu1", "subjectAltName=IP:127.0.0.1") + chain)
    text = chain + issue(middle, "Some Machine", "subjectAltName=DNS:Web7.example.com")
    hosts.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    centre = fleet.centre()
    gateway = fleet.gateway(centre, identity=own)
    relay = fleet.relay(gateway, identity=hosts).await_gateways()
    succeed(relay.sign(reference))
    assert centre.audit()[0]["host"] == "web7.example.com"

    # The root's other branches count for nothing, at either end.
    (laptops := folder / "laptops.pem").write_text(
        issue(root, "Laptops", "basicConstraints=critical,CA:TRUE")
    )
    sibling = folder / "sibling.pem"
    names = "subjectAltName=DNS:web2,IP:127.0.0.1"
    sibling.write_text(issue(laptops, "web2", names) + certificate_in(laptops) + chain)
    cause = "its certificate is from another authority of the same root, Laptops"
    fleet.relay(gateway, name="web2", identity=sibling).await_problem("does not accept")
    eventually(lambda: f"web2: {cause}" in centre.gateway()["last_failure"])
    impostor = fleet.gateway(centre, identity=sibling)
    fleet.relay(impostor, name="web7", identity=hosts).await_problem(cause)


def test_a_file_that_is_no_identity_is_refused_with_its_cause(fleet, folder):
    whole = fleet.invite("web1").read_text()
    key, own, root = ("-----BEGIN" + block for block in whole.split("-----BEGIN")[1:])
    causes = {
        "": "it has no certificate",
        key + own: "it lacks the root certificate",
        key + root: "it has no certificate for its key",
        own + root: "is no identity: it",
        key + own.replace("\n", "\n!", 2) + root: "a certificate in it is damaged",
        openssl("pkey", "-aes256", "-passout", "pass:word", stdin=key) + own + root: "encrypted",
    }
    for text, cause in causes.items():
        (folder / "identity").write_text(text)
        words = ["--socket", folder / "socket", "--identity", folder / "identity"]
        expect_failure(run(GPUSSL, "serve", "--remote", "127.0.0.1:1", *words), cause, 1)


def test_modes_follow_neither_the_umask_nor_an_empty_file(folder):
    before = os.umask(0o027)
    try:
        (folder / "etc").mkdir()
        fleet = Fleet(folder / "etc")
    finally:
        os.umask(before)
    assert stat.S_IMODE(fleet.authority.stat().st_mode) == 0o755
    (folder / "etc/web1.pem").touch(0o644)
    assert fleet.invite("web1").stat().st_mode & 0o007 == 0


def test_the_authority_keeps_its_secrets_and_overwrites_nothing_else(fleet):
    secrets = [
        fleet.invite("web1"),
        *(fleet.authority / f"{n}.pem" for n in ("authority", "gateway")),
    ]
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o027 == 0 for path in secrets)
    before = files_under(fleet.folder)
    for words, cause in (
        (["init", fleet.authority, "--name", "x"], "has authority.pem already"),
        (["invite", fleet.authority, "web2", "--out", secrets[1]], "is not a host's identity"),
        (["invite", fleet.authority, "web2", "--out", fleet.folder / "no/x"], "cannot write"),
        (["revoke", fleet.authority, "web1", "web9"], "web9 was never invited"),
        (["invite", fleet.folder, "web2", "--out", fleet.folder / "x"], "fleet init makes"),
    ):
        expect_failure(run(GPUSSL, "fleet", *words), cause, 1)
        assert files_under(fleet.folder) == before
