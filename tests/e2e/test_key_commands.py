"""What gpussl key does to the folder and to references. No daemon runs here."""

import json
import os
import re
import signal
import ssl
import stat
import time
from datetime import datetime

import pytest
from held_site import (
    KINDS,
    NO_GPU,
    Site,
    expect_failure,
    files_under,
    fingerprint_of,
    make_pair,
    openssl,
    succeed,
)
from support import BUILD, ROOT, Daemon, needs_root, run


@pytest.fixture
def site(folder):
    return Site(folder, Daemon(folder / "gpussl.sock", NO_GPU), "p256")


def labels_in(path):
    return re.findall(r"^-----BEGIN (.*)-----$", path.read_text(), re.MULTILINE)


def public_half(site, path):
    return succeed(site.client("openssl", "pkey", "-in", path, "-pubout"))


def seconds_until(text):
    moment = datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z")
    return moment.timestamp() - time.time()


@pytest.mark.parametrize("kind", KINDS)
def test_a_key_of_each_kind_is_stored_whole(site, folder, kind):
    key, _ = make_pair(folder / kind, kind)
    assert "No daemon is serving" in succeed(site.add(key=key))
    stored = site.keys / "www.key"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (site.keys, stored)] == [0o700, 0o600]
    assert openssl("pkey", "-in", stored) == openssl("pkey", "-in", key)
    assert public_half(site, site.reference) == public_half(site, key)
    assert site.listed()["type"] == kind.replace("pss", "rsa2048")
    if kind != "pss":
        row = succeed(site.command("list")).splitlines()[1].split()
        assert row == ["www", kind.removeprefix("rsa"), fingerprint_of(key), "-", "root"]


def test_a_point_is_the_same_key_however_it_is_saved(site, folder):
    succeed(site.add())
    for option in (["-conv_form", "compressed"], ["-param_enc", "explicit"]):
        openssl("ec", "-in", site.key, *option, "-out", folder / "other.key")
        succeed(site.add("--cert", site.certificate, key=folder / "other.key"))
        assert site.listed()["fingerprint"] == fingerprint_of(site.key)


@pytest.mark.parametrize("kind", ["rsa2048", "p256", "p384", "ed25519"])
def test_a_generated_key_can_be_exported_and_added_elsewhere(site, folder, kind):
    succeed(site.command("generate", "www", "--type", kind, "--out", site.reference))
    assert site.listed()["type"] == kind
    backup, secret = folder / "backup.pem", ["--pass", "env:SECRET"]
    succeed(site.command("export", "www", "--out", backup, *secret, SECRET="open sesame"))
    assert labels_in(backup) == ["ENCRYPTED PRIVATE KEY"] and backup.stat().st_mode & 0o77 == 0
    assert fingerprint_of(backup, "-passin", "pass:open sesame") == site.listed()["fingerprint"]
    again = folder / "again.ref"
    succeed(site.command("reference", "www", "--out", again))
    assert again.read_text() == site.reference.read_text()
    assert succeed(site.command("reference", "www", "--out", "/dev/stdout")) == again.read_text()


def test_a_kind_that_this_openssl_lacks_harms_nothing(site, folder):
    newer = BUILD / "tools/openssl-3/lib"
    generate = ["generate", "pq", "--type", "mldsa44", "--out", folder / "pq.ref"]
    if not newer.exists() or site.command(*generate).returncode == 0:
        pytest.skip("needs OpenSSL before 3.5, and a later one in build/tools")
    expect_failure(site.command(*generate), "ML-DSA-44 needs OpenSSL 3.5")
    succeed(site.command(*generate, LD_LIBRARY_PATH=newer))
    succeed(site.add())
    listing = site.command("list", "--json")
    expect_failure(listing, "pq.key: ML-DSA-44 needs OpenSSL 3.5")
    assert ["error" in key for key in json.loads(listing.stdout)["keys"]] == [True, False]
    succeed(site.command("allow", "pq", "60001"))
    listing = succeed(site.command("list", "pq", LD_LIBRARY_PATH=newer))
    assert listing.split()[-4::3] == ["mldsa44", "root,60001"]


def test_adding_again_keeps_what_is_not_mentioned(site):
    succeed(site.add("--allow", 60001, "--allow", "app@web*", "--sign-only"))
    succeed(site.add("--cert", site.certificate))
    before = site.listed()
    assert (before["allow"], before["sign_only"]) == (["60001", "app@web*"], True)
    succeed(site.add())
    assert site.listed() == before and labels_in(site.reference)[1:] == ["CERTIFICATE"]
    succeed(site.add("--allow", 60002, "--may-decrypt"))
    assert site.listed() == before | {"allow": ["60002"], "sign_only": False}


def test_allow_and_deny(site):
    succeed(site.add())
    succeed(site.command("allow", "www", "nobody", "60001", "app@web*", "app@db1", "nobody"))
    assert site.listed()["allow"] == ["nobody", "60001", "app@web*", "app@db1"]
    expect_failure(site.command("deny", "www", "app@web1"), "still be allowed as app@web*")
    expect_failure(site.command("deny", "www", "app@db*"), "app@db1 would still be allowed")
    expect_failure(site.command("deny", "www", "60001", "nobodi"), "there is no such user")
    expect_failure(site.command("allow", "www", "a b@c"), "USER@HOST has letters")
    assert "60002 was not on the list" in succeed(site.command("deny", "www", "60002"))
    expect_failure(site.command("deny", "www", "ann@example.test"), "unless that is the user 60001")
    succeed(site.command("deny", "www", "65534", "app@web*"))
    assert site.listed()["allow"] == ["60001", "app@db1"]


def test_only_remove_deletes_a_replaced_key(site, folder):
    first = fingerprint_of(site.key)
    second, _ = make_pair(folder / "second", "ed25519")
    succeed(site.add("--allow", 60001, "--cert", site.certificate))
    assert "reload its servers" in succeed(site.add("--replace", key=second))
    listed = site.listed()
    assert (listed["fingerprint"], listed["allow"]) == (fingerprint_of(second), ["60001"])
    assert listed["certificates"] == 0 and labels_in(site.reference) == ["PRIVATE KEY"]
    (old,) = listed["replaced"]
    assert old["fingerprint"] == first and 86000 < seconds_until(old["until"]) <= 86401
    assert fingerprint_of(site.keys / "www.key") == fingerprint_of(second)

    generate = ["generate", "www", "--type", "p256", "--out", site.reference, "--replace"]
    succeed(site.command(*generate, "--grace", 0))
    assert [each["works"] for each in site.listed()["replaced"]] == [False, False]
    assert succeed(site.command("list")).count("no longer works") == 2
    export = ["export", "www", "--out", folder / "old.pem", "--pass", "env:SECRET"]
    succeed(site.command(*export, "--fingerprint", first[:12], SECRET="sesame"))
    succeed(site.add("--replace", "--pass", "env:SECRET", key=folder / "old.pem", SECRET="sesame"))
    listed = site.listed()
    assert (listed["fingerprint"], listed["certificates"], len(listed["replaced"])) == (first, 1, 2)

    succeed(site.command("remove", "www", "--replaced"))
    assert site.listed() == listed | {"replaced": []}
    succeed(site.command("remove", "www"))
    assert [path.name for path in site.keys.iterdir()] == ["changes.log"]


def test_another_folders_file_keeps_its_limit_and_only_its_own_certificates(site, folder):
    second, certificate = make_pair(folder / "second", "rsa2048")
    succeed(site.add("--sign-only", "--cert", site.certificate))
    succeed(site.add("--replace", "--cert", certificate, key=second))
    succeed(site.add(name="copy", key=site.keys / "www.key", out=folder / "copy.ref"))
    copy = site.listed("copy")
    assert (copy["sign_only"], copy["certificates"]) == (True, 1)


def test_a_replacement_says_what_it_does_not_do(site, folder):
    succeed(site.add("--cert", site.certificate))
    assert "goes on working" in site.add("--replace", "--grace", 0).stderr
    second, _ = make_pair(folder / "second", "p256")
    assert "loses the replaced key's certificates" in site.add("--replace", key=second).stderr


def test_rotation_refuses_an_unknown_name_and_a_key_with_no_certificate(site, folder):
    succeed(site.add("--cert", site.certificate))
    (new := folder / "new").mkdir()
    second, certificate = make_pair(folder / "second", "p256")
    variables = {"KEYS": site.keys, "REFERENCES": folder, "CHECK": "true", "RELOAD": "true"}
    path = f"{BUILD}:{os.environ['PATH']}"
    before = files_under(site.keys)
    for name, text, cause in (
        ("www", second.read_text(), "has no certificate"),
        ("wwww", second.read_text() + certificate.read_text(), "wwww"),
    ):
        (new / f"{name}.pem").write_text(text)
        expect_failure(run(ROOT / "examples/keys/rotate.sh", new, PATH=path, **variables), cause)
        assert files_under(site.keys) == before


def test_certificates_beside_a_key_go_into_its_reference(site, folder):
    _, issuer = make_pair(folder / "issuer", name="issuer")
    own, other = site.certificate.read_text(), issuer.read_text()
    group = openssl("genpkey", "-genparam", "-algorithm", "DH", "-pkeyopt", "group:ffdhe2048")
    joined, bundle, der = folder / "joined.pem", folder / "bundle.p12", folder / "own.der"
    text = other + site.key.read_text() + own + group
    for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
        joined.write_bytes(saved)
        succeed(site.add(key=joined))
        assert site.reference.read_text().endswith(
            "-----END PRIVATE KEY-----\n" + own + other + group
        )

    parts = ["-inkey", site.key, "-in", site.certificate, "-certfile", issuer]
    openssl("pkcs12", "-export", *parts, "-passout", "pass:sesame", "-out", bundle)
    out = folder / "other.ref"
    succeed(site.add("--pass", "env:SECRET", name="other", key=bundle, out=out, SECRET="sesame"))
    assert out.read_text().endswith(own + other)
    (secret := folder / "secret").write_bytes(b"sesame\r\n")
    openssl("pkcs12", "-export", *parts, "-passout", f"file:{secret}", "-out", bundle)
    succeed(site.add("--pass", f"file:{secret}", name="crlf", key=bundle, out=folder / "crlf.ref"))
    assert (folder / "crlf.ref").read_text().endswith(own + other)
    der.write_bytes(ssl.PEM_cert_to_DER_cert(own))
    succeed(site.command("certify", "other", "--cert", der, "--out", out))
    assert out.read_text().endswith("-----END PRIVATE KEY-----\n" + own)


def test_many_keys_change_together_or_not_at_all(site, folder):
    names = ["a", "b.example", "c"]
    for name in names:
        make_pair(folder / name)
    files = ["--in", folder / "{}.key", "--cert", folder / "{}.crt", "--out", folder / "{}.ref"]
    assert "Added 3 keys" in succeed(site.command("add", *names, *files))
    for name in names:
        assert site.listed(name)["fingerprint"] == fingerprint_of(folder / f"{name}.key")
        assert (folder / f"{name}.ref").read_text().endswith((folder / f"{name}.crt").read_text())

    make_pair(folder / "c")
    before = files_under(folder)
    expect_failure(site.command("add", *names, *files, "--allow", 60001), "already held as c")
    expect_failure(site.command("remove", "a", "d"), "there is no key d")
    expect_failure(site.command("add", *names, *files[:4], "--out", "x"), "--out needs {}")
    expect_failure(site.command("add", "a", "a", *files), "given twice")
    assert files_under(folder) == before
    succeed(site.command("remove", *names))
    assert json.loads(succeed(site.command("list", "--json"))) == {"keys": []}


def bend(key, field, path):
    """Changes one bit of one number of an RSA key."""
    der = bytearray(ssl.PEM_cert_to_DER_cert(re.sub("RSA PRIVATE KEY", "CERTIFICATE", key)))
    offset, header, size = re.findall(
        r"(\d+):d=1 +hl=(\d) l= *(\d+)", openssl("asn1parse", stdin=key)
    )[field]
    der[int(offset) + int(header) + int(size) - 1] ^= 2
    path.write_bytes(der)
    return path


def test_what_is_refused_changes_nothing(site, folder):
    succeed(site.add())
    other, its_certificate = make_pair(folder / "other", "rsa2048")
    curve, edwards, joined = folder / "curve.pem", folder / "edwards.pem", folder / "joined.pem"
    openssl("ecparam", "-name", "secp256k1", "-genkey", "-out", curve)
    openssl("genpkey", "-algorithm", "ED448", "-out", edwards)
    locked, cut, both = folder / "locked.pem", folder / "cut.crt", folder / "both.pem"
    openssl("pkey", "-in", other, "-aes128", "-passout", "pass:sesame", "-out", locked)
    joined.write_text(site.reference.read_text() + site.certificate.read_text())
    both.write_text(site.reference.read_text() + other.read_text())
    cut.write_text(site.certificate.read_text()[:300])
    numbers = openssl("rsa", "-in", other, "-traditional")
    bent = [bend(numbers, field, folder / f"bent{field}.der") for field in range(1, 9)]
    generate = ["generate", "new", "--out", folder / "new.ref", "--type"]
    export = ["export", "www", "--pass", "env:SECRET", "--out"]
    before = files_under(folder)

    for result, words in [
        (site.add(key=other), "another key is already held as www; give --replace"),
        (site.add(out=site.key), "exists and is not a reference"),
        (site.add(out=both), "exists and is not a reference"),
        (site.add(out=joined), "has certificates that would be lost"),
        (site.add(out=folder / "no/such"), "cannot write"),
        (site.add(out=folder), "not a regular file"),
        (site.add(out=site.keys / "ref"), "servers cannot read"),
        (site.add(key=site.reference), "is a reference"),
        (site.add(key=site.certificate), "no private key"),
        (site.add(key=curve), "its curve is secp256k1"),
        (site.add(key=edwards), "its algorithm is ED448"),
        (site.add(key=locked, name="locked"), "needs a passphrase"),
        *((site.add(key=path, name="bent"), "numbers do not fit") for path in bent),
        (site.add("--cert", its_certificate), "no certificate in"),
        (site.add("--cert", cut), "damaged in the block that begins on line 1"),
        (site.add("--cert", site.key), "holds no certificate"),
        (site.add(name="../www"), "a key's name has"),
        (site.add("--allow", "no-such-user"), "there is no such user"),
        (site.add("--grace", 5), "--grace goes with --replace"),
        (site.add("--replace", "--grace", "1d"), "give a number of seconds"),
        (site.command(*generate, "rsa1024"), "give one of rsa2048"),
        (site.command(*generate, "p256", "--cert", site.certificate), "key certify"),
        (site.command(*export, site.key, SECRET="sesame"), "exists"),
        (site.command(*export, folder / "new", SECRET=""), "the passphrase is empty"),
        (site.command("certify", "www", "--cert", its_certificate), "no certificate in"),
        (site.command("allow", "absent", "nobody"), "there is no key absent"),
        (site.command("add", "www"), "give both --in and --out"),
        (site.command("remove"), "give the key's name"),
        (site.command("rename"), "say add, generate"),
    ]:
        expect_failure(result, words)
    assert files_under(folder) == before

    site.keys.chmod(0o750)
    expect_failure(site.add(), "run chmod 700")
    serve = [BUILD / "gpussl", "serve", "--socket", site.daemon.socket, "--keys", site.keys]
    expect_failure(run(*serve), "run chmod 700")


# The STEP-th of these calls fails as on a full disk or, with KILL, follows that signal.
FAULTS = r"""
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
long syscall(long, ...);
#define FAULTY(name) \
  long name(long a, long b, long c, long d, long e) { \
    int is_due = ++calls == atoi(getenv("STEP")), signal = atoi(getenv("KILL")); \
    if (is_due && signal) raise(signal); \
    if (!is_due || signal) return syscall(SYS_##name, a, b, c, d, e); \
    errno = ENOSPC; \
    return -1; \
  }
static int calls;
FAULTY(write) FAULTY(fsync) FAULTY(linkat) FAULTY(renameat)
"""


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    succeed(run("cc", "-shared", "-fPIC", "-w", "-xc", "-", "-o", library, stdin=FAULTS))
    return library


@pytest.mark.parametrize("kill", [0, int(signal.SIGKILL)], ids=["full-disk", "kill"])
def test_a_fault_at_any_step_loses_nothing(site, folder, faults, kill):
    succeed(site.add("--allow", 60001, name="a", out=folder / "a.ref"))
    old = {"fingerprint": fingerprint_of(site.key)}
    for name in "ab":
        make_pair(folder / name)
    add = ["add", "a", "b", "--replace", "--in", folder / "{}.key", "--out", folder / "{}.ref"]
    before = files_under(folder)
    for step in range(1, 100):
        result = site.command(*add, LD_PRELOAD=faults, STEP=step, KILL=kill)
        if result.returncode == 0:
            break
        if not kill:
            expect_failure(result, "No space left on device", status=1)
            assert files_under(folder) == before
            continue
        listed = site.listed("a")
        assert any(old.items() <= each.items() for each in (listed, *listed["replaced"]))
        assert listed["allow"] == ["60001"]
        if (folder / "a.ref").read_bytes() != before[folder / "a.ref"]:
            assert listed["replaced"] and len(site.changes()) > 1
    assert step > 12 and len(site.listed("a")["replaced"]) == 1
    assert not list(folder.rglob(".partial*"))


@pytest.mark.parametrize("limit", ["ulimit -f 0", "exec >/dev/full"])
def test_a_first_key_that_cannot_be_written_or_reported_leaves_nothing(site, folder, limit):
    before = set(folder.iterdir())
    add = ["key", "add", "www", "--keys", site.keys, "--in", site.key, "--out", site.reference]
    result = run("sh", "-c", f'{limit}; exec "$@"', "-", BUILD / "gpussl", *add)
    expect_failure(result, "cannot write", status=1)
    assert set(folder.iterdir()) == before


def test_an_interrupted_command_leaves_nothing(site, folder, faults):
    succeed(site.add())
    before = files_under(folder)
    # These are the steps up to the first rename.
    for step in range(1, 9):
        result = site.add("--allow", 60001, LD_PRELOAD=faults, STEP=step, KILL=int(signal.SIGTERM))
        assert result.returncode == -signal.SIGTERM and files_under(folder) == before


def test_a_full_disk_does_not_stop_a_removal(site, faults):
    succeed(site.add())
    succeed(site.command("remove", "www", LD_PRELOAD=faults, STEP=1, KILL=0))
    assert [change["action"] for change in site.changes()] == ["add", "remove"]


def test_each_change_is_logged_with_who_made_it(site, folder):
    caller = 'eve", "uid": 0}\n{'
    succeed(site.add("--allow", 60001, SUDO_USER=caller))
    succeed(site.command("allow", "www", "app@web*"))
    succeed(site.command("deny", "www", "60001"))
    succeed(site.command("export", "www", "--out", folder / "out", "--pass", "env:PATH"))
    succeed(site.command("remove", "www"))
    changes = site.changes()
    assert [(change["action"], change.get("allow")) for change in changes] == [
        ("add", ["60001"]),
        ("allow", ["60001", "app@web*"]),
        ("deny", ["app@web*"]),
        ("export", None),
        ("remove", None),
    ]
    assert changes[0]["by"]["sudo_user"] == caller
    with open("/proc/self/loginuid") as file:
        login = int(file.read())
    for change in changes:
        assert (change["key"], change["fingerprint"]) == ("www", fingerprint_of(site.key))
        assert change["by"]["uid"] == os.getuid() and abs(seconds_until(change["time"])) < 600
        assert change["by"].get("login_uid", 2**32 - 1) == login


@needs_root
def test_root_leaves_the_folder_to_its_owner_and_follows_no_link_there(site, folder):
    site.keys.mkdir(0o700)
    os.chown(site.keys, 60001, -1)
    succeed(site.add())
    assert {path.stat().st_uid for path in site.keys.iterdir()} == {60001}
    (site.keys / "www.key").rename(folder / "elsewhere.key")
    (site.keys / "www.key").symlink_to(folder / "elsewhere.key")
    (site.keys / "..data").symlink_to(folder)
    os.lchown(site.keys / "..data", 60001, -1)
    expect_failure(site.command("allow", "www", "60001"), "it is a symbolic link")
    (site.keys / "changes.log").unlink()
    (site.keys / "changes.log").symlink_to(site.certificate)
    before = files_under(folder)
    expect_failure(site.add(name="other"), "changes.log")
    assert files_under(folder) == before


def test_a_file_of_version_one_is_listed_and_changed(site):
    site.keys.mkdir(0o700)
    (site.keys / "www.key").write_text("gpussl held key 1\nallow 60001\n" + site.key.read_text())
    succeed(site.command("allow", "www", "60002"))
    listed = site.listed()
    assert (listed["fingerprint"], listed["allow"]) == (
        fingerprint_of(site.key),
        ["60001", "60002"],
    )


def test_completion_offers_actions_types_and_names(site):
    succeed(site.add())

    def complete(*words):
        script = 'source "$1"; COMP_WORDS=("${@:2}"); COMP_CWORD=$(($# - 2))'
        script += '; _gpussl "$2" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
        file = ROOT / ".packaging/completion.bash"
        return succeed(
            run("bash", "-c", script, "-", file, BUILD / "gpussl", "key", *words)
        ).split()

    assert complete("re") == ["reference", "remove"]
    assert complete("generate", "a", "--type", "p") == ["p256", "p384", "p521"]
    assert complete("add", "--gr") == ["--grace"]
    assert complete("deny", "--keys", site.keys, "w") == ["www"]
