"""gpussl enable and disable, on copies of openssl.cnf as people keep them."""

import os
from pathlib import Path

import pytest
from support import BUILD, ROOT, forced, make_certificate, read_stats, run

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
    "mentions a mark": NAMED + 'note = "# BEGIN gpussl: gpussl disable removes these lines"\n',
    "include": ".include {folder}/other.cnf\n",
    "properties": LEGACY + "default_properties = '?fips=no'\n",
    "not FIPS": LEGACY + "default_properties = provider != fips\n",
}
PROPERTIES = {
    "properties": "?fips=no,?provider=gpussl,?gpussl.offload=yes",
    "not FIPS": "provider != fips,?gpussl.offload=yes",
}
# What release 0.1.0 added to NAMED.
FIRST_BLOCK = """
# BEGIN gpussl: gpussl disable removes these lines
[init]
alg_section = gpussl_alg_section
[p]
gpussl = gpussl_gpussl
[d]
activate = 1
[gpussl_alg_section]
default_properties = "?provider=gpussl"
[gpussl_gpussl]
module = "/usr/lib/x86_64-linux-gnu/ossl-modules/gpussl.so"
activate = 1
# gpussl's settings go here.
[req]
# END gpussl
"""
# A provider that offers one algorithm, and does nothing.
RIVAL = """
#include <openssl/core.h>
#include <openssl/core_dispatch.h>
static const OSSL_DISPATCH none[] = {{0}};
static const OSSL_ALGORITHM algorithms[] = {{NAME, "provider=rival", none}, {0}};
static const OSSL_ALGORITHM* query(void* context, int operation, int* no_cache) {
  *no_cache = 0;
  return operation == OPERATION ? algorithms : 0;
}
static const OSSL_DISPATCH table[] = {{OSSL_FUNC_PROVIDER_QUERY_OPERATION, (void (*)())query}, {0}};
int OSSL_provider_init(const OSSL_CORE_HANDLE* handle, const OSSL_DISPATCH* in,
                       const OSSL_DISPATCH** out, void** context) {
  *out = table;
  *context = (void*)handle;
  return 1;
}
"""


def gpussl(command, file, *options, **variables):
    return run(BUILD / "gpussl", command, "--config", file, *options, **variables)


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
    assert f'"{PROPERTIES.get(name, "?provider=gpussl,?gpussl.offload=yes")}"' in enabled.decode()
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
        ("enable", LEGACY + "default_properties = provider!=gpussl\n", [], "already choose"),
        ("enable", NAMED + FIRST_BLOCK.replace("[init]", "# Block version 3"), [], "later release"),
        ("enable", NAMED + FIRST_BLOCK + "[d]\nactivate = 0\n", [], "override"),
        ("enable", NAMED + "[p]\nhsm = h\n[h]\nactivate = 1\nsoft_load = 1\n", [], "hsm"),
        ("enable", NAMED + "[broken\n", [], "line 9"),
        ("enable", NAMED, ["--module", "/no/such.so"], "does not load"),
        ("disable", (ROOT / "examples/openssl.cnf").read_text(), [], "by hand"),
    ],
    ids=str.split(
        "property mode provider choice exclusion later overridden absent syntax module hand"
    ),
)
def test_refusal_names_the_cause_and_changes_nothing(folder, command, text, options, why):
    file = folder / "openssl.cnf"
    file.write_text(text)
    result = gpussl(command, file, *options)
    assert result.returncode == 1 and why in result.stderr, result.stderr
    assert list(folder.iterdir()) == [file] and file.read_text() == text


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_the_first_releases_block_is_brought_up_to_date(folder, line_end):
    def as_kept(text):
        settings = "offload = never  # Until the card arrives.\n\nDeadline_MS=250"
        text = text.replace("# gpussl's settings go here.", settings) + "prompt = no\n"
        return text.replace("\n", line_end).encode()

    file = folder / "openssl.cnf"
    file.write_text(NAMED)
    gpussl("enable", file)
    fresh = file.read_text()
    file.write_text(
        NAMED + FIRST_BLOCK.replace("/usr/lib/x86_64-linux-gnu/ossl-modules", str(BUILD))
    )
    result = gpussl("check", file, GPUSSL_OFFLOAD="never")
    assert result.returncode == 0 and "an earlier release wrote" in result.stdout

    file.write_bytes(as_kept(NAMED + FIRST_BLOCK))
    assert "brought up to date" in gpussl("enable", file).stdout
    assert file.read_bytes() == as_kept(fresh)
    said = gpussl("check", file).stdout
    assert "offload = never" in said and "deadline_ms = 250" in said and "earlier" not in said
    assert "already" in gpussl("enable", file).stdout
    for enabled in (fresh, NAMED + FIRST_BLOCK):
        file.write_bytes(as_kept(enabled))
        assert gpussl("disable", file).returncode == 0
        assert file.read_bytes() == as_kept(NAMED)


@pytest.mark.parametrize(
    ("query", "signatures"),
    [("provider!=fips", 1), ("?provider=absent", 1), ("provider=default", 0)],
)
def test_a_programs_own_query_reaches_gpussl_unless_it_asks_for_another(folder, query, signatures):
    file = folder / "openssl.cnf"
    file.write_text(NAMED)
    gpussl("enable", file)
    key = make_certificate(folder / "key.pem", "x", 1024)
    variables = forced("emulator", OPENSSL_CONF=file, GPUSSL_STATS_FILE=folder / "stats")
    sign = ["pkeyutl", "-sign", "-hexdump", "-inkey", key, "-propquery", query]
    result = run("openssl", *sign, stdin="text", **variables)
    assert result.stdout == run("openssl", *sign, stdin="text").stdout != ""
    assert read_stats(folder / "stats")[0]["rsa"]["device"] == signatures


def make_rival(folder, operation="KEYMGMT", name="RSA"):
    """Returns a section, [r], that activates it."""
    options = [f"-DOPERATION=OSSL_OP_{operation}", f'-DNAME="{name}"', "-shared", "-fPIC"]
    result = run("cc", *options, "-xc", "-", "-o", folder / "rival.so", stdin=RIVAL)
    assert result.returncode == 0, result.stderr
    return f"[r]\nmodule = {folder}/rival.so\nactivate = 1\n"


@pytest.mark.parametrize(
    ("operation", "name", "work"),
    [
        ("KEYMGMT", "rsaEncryption", "RSA keys"),
        ("CIPHER", "AES-128-CBC", "AES-CBC"),
        ("KEYMGMT", "lattice", None),
    ],
)
def test_gpussl_takes_no_other_providers_place(folder, operation, name, work):
    file = folder / "openssl.cnf"
    rival = "[p]\nrival = r\n" + make_rival(folder, operation, name)
    file.write_text(NAMED + rival)
    result = gpussl("enable", file)
    assert result.returncode == (1 if work else 0), result.stderr
    if work:
        assert f"rival, which also provides {work}" in result.stderr
        assert file.read_text() == NAMED + rival

    file.write_text(NAMED)
    gpussl("enable", file)
    file.write_text(file.read_text() + rival)
    said = gpussl("check", file, GPUSSL_OFFLOAD="never").stdout
    assert ("may take the place of" in said) == bool(work)


NODE = "nodejs_conf = node\n" + NAMED + "[node]\nproviders = np\nalg_section = na\n[na]\n[np]\n"
OLD_CIPHERS = "legacy = on\n[on]\nactivate = 1\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LEGACY, {"default", "gpussl"}),
        (".pragma = dollarid:on\n" + LEGACY + "[a$b]\n", {"default", "gpussl"}),
        ("nodejs_conf = init\n" + LEGACY, {"default", "gpussl", "legacy"}),
        (NODE + OLD_CIPHERS, {"default", "gpussl", "legacy"}),
        (NODE + "[na]\ndefault_properties = ?fips=yes\n", {"default"}),
        (NODE + "rival = r\n{rival}", {"rival"}),
    ],
    ids=["none", "dollars", "shared", "own", "FIPS", "rival"],
)
def test_node_gains_gpussl_and_nothing_else(folder, text, expected):
    file, as_node = folder / "openssl.cnf", folder / "node.cnf"
    file.write_text(text.format(rival=make_rival(folder)))
    result = gpussl("enable", file)
    assert result.returncode == 0 and "gpussl" in providers(file)
    assert ("Node.js is left" in result.stdout) == ("gpussl" not in expected)
    assert "already" in gpussl("enable", file).stdout
    as_node.write_text(f".include {file}\n[default]\nopenssl_conf = ${{nodejs_conf}}\n")
    assert providers(as_node) == expected


def test_a_node_with_openssl_1_finds_no_providers_line(folder):
    """That OpenSSL takes a pragma for an ordinary name, and fails on a line for providers."""
    file = folder / "openssl.cnf"
    file.write_text(NAMED)
    assert "Node.js" not in gpussl("enable", file).stdout
    text = file.read_text().replace(".pragma", "pragma")
    file.write_text(text + "[default]\nconfig_diagnostics = 1\nopenssl_conf = $nodejs_conf\n")
    assert providers(file) == {"default"}
    file.write_text("nodejs_conf = own\n[own]\n")
    assert "Node.js 16 and earlier do not start" in gpussl("enable", file).stdout
