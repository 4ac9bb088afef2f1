"""gpussl enable and disable, on copies of openssl.cnf as people keep them."""

import os
from pathlib import Path

import pytest
from support import BUILD, ROOT, run

INIT = "openssl_conf = init\n[init]\nproviders = p\nalg_section = a\n"
# As upstream's and Ubuntu's: the default provider is named but not activated.
NAMED = "openssl_conf = init\n[init]\nproviders = p\n[p]\ndefault = d\n[d]\n# activate = 1\n[req]\n"
LEGACY = INIT + "[p]\ndefault = on\nlegacy = on\n[on]\nactivate = 1\n[a]\n"
FILES = {
    "this system's": Path("/etc/ssl/openssl.cnf").read_text(),
    "empty": "",
    "named": NAMED,
    "CRLF": NAMED.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + NAMED,
    "no final newline": NAMED + "prompt = no",
    "ends in a comment": NAMED + "# the end",
    "include": ".include {folder}/other.cnf\n",
    "properties": LEGACY + "default_properties = '?fips=no'\n",
}


def gpussl(command, file, *options):
    return run(BUILD / "gpussl", command, "--config", file, *options)


def providers(file):
    lines = run("openssl", "list", "-providers", OPENSSL_CONF=file).stdout.splitlines()
    return {line.strip() for line in lines if line.startswith("  ") and ":" not in line}


@pytest.mark.parametrize("name", FILES)
def test_there_and_back(folder, name):
    (folder / "other.cnf").write_text(LEGACY)
    original = FILES[name].replace("{folder}", str(folder)).encode()
    file, link = folder / "real.cnf", folder / "link.cnf"
    file.write_bytes(original)
    file.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(file, 12, 34)
    link.symlink_to("real.cnf")
    before, owner = providers(link), file.stat()

    assert "+ activate = 1" in gpussl("enable", link, "--dry-run").stdout
    assert file.read_bytes() == original and len(list(folder.iterdir())) == 3
    result = gpussl("enable", link)
    assert result.returncode == 0, result.stderr
    assert providers(link) == before | {"default", "gpussl"}
    enabled = file.read_bytes()
    assert enabled.startswith(original)
    assert (b"?fips=no,?provider=gpussl" in enabled) == (name == "properties")
    assert "already" in gpussl("enable", link).stdout and file.read_bytes() == enabled
    assert (folder / "real.cnf.gpussl-backup").read_bytes() == original

    assert "- activate = 1" in gpussl("disable", link, "--dry-run").stdout
    assert file.read_bytes() == enabled
    assert gpussl("disable", link).returncode == 0
    assert "already" in gpussl("disable", link).stdout
    assert link.is_symlink() and file.read_bytes() == original
    for field in ("st_mode", "st_uid", "st_gid"):
        assert getattr(file.stat(), field) == getattr(owner, field)


def test_later_lines_and_settings_are_kept_apart(folder):
    file = folder / "openssl.cnf"
    file.write_text(NAMED + "prompt = no")
    gpussl("enable", file)
    text = file.read_text().replace("# gpussl's settings go here.", "Ofload = never\noffload=never")
    file.write_text(text + "string_mask = utf8only\n")
    result = gpussl("check", file)
    assert result.returncode == 1 and "offload = never" in result.stdout
    assert result.stdout.count("FAIL") == 1 and '"Ofload"; did you mean offload?' in result.stdout
    assert gpussl("disable", file).returncode == 0
    assert file.read_text() == NAMED + "prompt = no\nstring_mask = utf8only\n"


@pytest.mark.parametrize(
    ("command", "text", "options", "why"),
    [
        ("enable", LEGACY + "default_properties = FIPS = yes\n", [], "FIPS"),
        ("enable", LEGACY + "fips_mode = on\n", [], "FIPS"),
        ("enable", INIT + "[p]\nfips = on\n[on]\nactivate = 1\n", [], "FIPS"),
        ("enable", LEGACY + "default_properties = ?provider=tpm2\n", [], "already choose"),
        ("enable", NAMED + "[broken\n", [], "line 9"),
        ("enable", NAMED, ["--module", "/no/such.so"], "does not load"),
        ("disable", (ROOT / "examples/openssl.cnf").read_text(), [], "by hand"),
    ],
    ids=["property", "mode", "provider", "rival", "syntax", "module", "by hand"],
)
def test_refusal_names_the_cause_and_changes_nothing(folder, command, text, options, why):
    file = folder / "openssl.cnf"
    file.write_text(text)
    result = gpussl(command, file, *options)
    assert result.returncode == 1 and why in result.stderr, result.stderr
    assert list(folder.iterdir()) == [file] and file.read_text() == text
