"""Debian's programs take a reference in place of their key, each with its own user and chroot."""

import json

import pytest
from host import CERTIFICATE, KEY, STOCK
from test_reached import VERSIONS, expect_page, start_haproxy, start_nginx

KINDS = {
    "rsa": "rsa:2048",
    "p256": "ec -pkeyopt ec_paramgen_curve:P-256",
    "ed25519": "ed25519",
}


def hold(host, kind, user):
    """Puts a new key's reference in the usual place, and leaves the key as /root/key."""
    host.enable()
    request = f"openssl req -x509 -newkey {KINDS[kind]} -nodes -subj /CN=localhost"
    host.run(f"rm -f {KEY}; {request} -keyout /root/key -out {CERTIFICATE}")
    host.run(f"gpussl key add www --in /root/key --out {KEY} --allow {user}")
    host.run(f"usermod -aG gpussl {user}")


def uses(host):
    return json.loads(host.run("gpussl status --json"))["held_keys"]["cpu"]


def start_apache(host):
    host.run("a2enmod ssl; a2ensite default-ssl")
    host.write("/var/www/html/index.html", "from Apache")
    host.start_service("apache2", 443)


@pytest.mark.parametrize(
    ("name", "user", "start", "kind"),
    [
        *(("nginx", "www-data", start_nginx, kind) for kind in KINDS),
        *(("HAProxy", "haproxy", start_haproxy, kind) for kind in KINDS if kind != "ed25519"),
        *(("Apache", "www-data", start_apache, kind) for kind in KINDS if kind != "ed25519"),
    ],
)
def test_server_with_a_reference(host, name, user, start, kind):
    hold(host, kind, user)
    host.serve()
    start(host)
    expect_page(host, f"from {name}")
    assert uses(host) == 2


@pytest.mark.parametrize("kind", ["rsa", "p256"])
def test_postfix_with_a_chain_file(host, kind):
    hold(host, kind, "postfix")
    host.serve()
    host.run(f"cat /root/key {CERTIFICATE} >/root/both")
    host.run("gpussl key add www --in /root/both --out /etc/postfix/chain.pem")
    host.run("postconf -X smtpd_tls_{cert,key}_file")
    host.run("postconf smtpd_tls_chain_files=/etc/postfix/chain.pem")
    host.start_service("postfix", 25)
    greet = f"{STOCK} curl -sS --ssl-reqd --cacert {CERTIFICATE} smtp://localhost -X NOOP"
    for version in VERSIONS:
        assert "250" in host.run(f"{greet} {version}")
    assert uses(host) == 2


NODE = """
const crypto = require("crypto");
const key = crypto.createPrivateKey(require("fs").readFileSync(process.argv[2]));
const half = crypto.createPublicKey(key);
console.log(key.asymmetricKeyType, key.asymmetricKeyDetails, half.export({ format: "jwk" }));
const digest = key.asymmetricKeyType == "ed25519" ? null : "sha256";
const message = Buffer.from("a message");
for (const dsaEncoding of ["der", "ieee-p1363"]) {
  const signature = crypto.sign(digest, message, { key, dsaEncoding });
  console.log(crypto.verify(digest, message, { key: half, dsaEncoding }, signature));
}
const own = { rsa: ["pkcs1"], ec: ["sec1"], ed25519: [] }[key.asymmetricKeyType];
for (const type of ["pkcs8", ...own]) {
  try {
    key.export({ type, format: "pem" });
    console.log("exported");
  } catch {
    console.log("refused");
  }
}
"""


@pytest.mark.parametrize("kind", KINDS)
def test_node_reads_public_facts_and_signs(host, kind):
    hold(host, kind, "www-data")
    host.serve()
    host.write("/srv/facts", NODE)
    expected = host.run(f"{STOCK} node /srv/facts /root/key")
    assert "exported" in expected and "false" not in expected
    assert host.run(f"node /srv/facts {KEY}") == expected.replace("exported", "refused")
    assert uses(host) == 2


@pytest.mark.parametrize("kind", ["rsa", "p256"])
def test_openssh_gets_the_public_half_and_no_more(host, kind):
    hold(host, kind, "www-data")
    host.run(f"install -m 600 {KEY} /root/ref")
    assert host.run("ssh-keygen -y -f /root/ref") == host.run("ssh-keygen -y -f /root/key")
    for options in ("-p -N ''", "-p -N '' -m pem", "-p -N '' -m pkcs8", "-Y sign -n file"):
        # OpenSSH's fatal errors have the status 255, which is no signal's.
        status, said = host.attempt(f"ssh-keygen {options} -f /root/ref", b"text")
        assert status in (1, 255), said
        host.run(f"cmp {KEY} /root/ref")
