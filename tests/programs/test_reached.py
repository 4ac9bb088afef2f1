"""Debian's programs offload after the manual's steps, with only TLS itself set up in each."""

import pytest
from host import CERTIFICATE, FORCED, KEY, STOCK, as_user
from support import eventually

VERSIONS = ["--tlsv1.3", "--tls-max 1.2"]


def expect_page(host, text, port=443):
    curl = f"{STOCK} curl -sS --cacert {CERTIFICATE} https://localhost:{port}"
    for version in VERSIONS:
        assert host.run(f"{curl} {version}") == text


def give_key_to(host, user):
    host.run(f"install -o {user} -m 600 {KEY} /srv/key.pem")
    return "/srv/key.pem"


def start_nginx(host):
    site = "server { listen 443 ssl; include snippets/snakeoil.conf; root /var/www/html; }"
    host.write("/etc/nginx/sites-enabled/tls", site)
    host.write("/var/www/html/index.html", "from nginx")
    host.start_service("nginx", 443)
    return "$(cat /run/nginx.pid)"


def test_nginx(host):
    host.follow_the_manual("www-data")
    master = start_nginx(host)
    assert host.attempt(f"gpussl check --pid {master} --require-device")[0] == 1
    expect_page(host, "from nginx")
    host.expect_offloading(master, 2, "www-data")


def test_a_quiet_server_says_why_it_is_on_the_cpu(host):
    host.enable()
    host.run("usermod -aG gpussl www-data")
    host.serve()
    master = start_nginx(host)
    expect_page(host, "from nginx")
    assert "(low_load)" in host.check(master) and host.operations() == 0


def test_apache(host):
    host.follow_the_manual("www-data")
    host.run("a2enmod ssl; a2ensite default-ssl")
    host.write("/var/www/html/index.html", "from Apache")
    host.start_service("apache2", 443)
    expect_page(host, "from Apache")
    host.expect_offloading("$(cat /run/apache2/apache2.pid)", 2, "www-data")


def start_haproxy(host):
    host.run(f"cat {KEY} {CERTIFICATE} >/etc/ssl/private/site.pem")
    host.append(
        "/etc/haproxy/haproxy.cfg",
        "frontend tls\n  bind :443 ssl crt site.pem\n"
        '  http-request return status 200 content-type text/plain string "from HAProxy"\n',
    )
    host.start_service("haproxy", 443)
    return "$(cat /run/haproxy.pid)"


def test_haproxy_in_its_chroot(host):
    host.follow_the_manual("haproxy")
    pid = start_haproxy(host)
    expect_page(host, "from HAProxy")
    host.expect_offloading(pid, 2, "haproxy", "/var/lib/haproxy")


def test_haproxy_by_a_second_socket(host):
    """The daemon has a network namespace of its own, so only the file can be reached."""
    host.enable(**FORCED)
    host.run("usermod -aG haproxy gpussl; install -d -o gpussl /var/lib/haproxy/run/gpussl")
    sockets = [f"--socket {root}/run/gpussl/gpussl.sock" for root in ("", "/var/lib/haproxy")]
    host.serve(f"{' '.join(sockets)} --group haproxy", prefix="unshare --net")
    pid = start_haproxy(host)
    expect_page(host, "from HAProxy")
    host.expect_offloading(pid, 2, "haproxy", "/var/lib/haproxy")


@pytest.mark.parametrize(("start", "user"), [(start_nginx, "www-data"), (start_haproxy, "haproxy")])
def test_a_p384_key_comes_to_gpussl_with_the_default_settings(host, start, user):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes -subj /CN=localhost"
    host.run(f"{STOCK} openssl req -x509 {key} -keyout {KEY} -out {CERTIFICATE}")
    host.enable()
    host.run(f"usermod -aG gpussl {user}")
    host.serve()
    pid = start(host)
    host.run(f"{STOCK} curl -sS --cacert {CERTIFICATE} https://localhost")
    assert "0 of 1 ECDSA operations" in host.check(pid)


def test_a_refused_user_is_named_and_then_admitted(host):
    host.enable(**FORCED)
    host.serve()
    pid = start_haproxy(host)
    expect_page(host, "from HAProxy")
    assert "(not_admitted)" in host.check(pid) and host.operations() == 0
    assert "usermod -aG gpussl haproxy" in host.run("gpussl status")
    host.run("usermod -aG gpussl haproxy")
    eventually(lambda: expect_page(host, "from HAProxy") or host.operations())


def test_stunnel_in_a_chroot(host):
    host.follow_the_manual("stunnel4")
    host.write("/var/www/html/index.html", "through stunnel")
    host.start_service("nginx", 80)
    host.write(
        "/etc/stunnel/site.conf",
        "chroot = /var/lib/stunnel4\nsetuid = stunnel4\nsetgid = stunnel4\npid = /site.pid\n"
        f"[https]\naccept = 443\nconnect = 127.0.0.1:80\ncert = {CERTIFICATE}\nkey = {KEY}\n",
    )
    host.start_service("stunnel4", 443)
    expect_page(host, "through stunnel")
    host.expect_offloading("$(cat /var/lib/stunnel4/site.pid)", 2, "stunnel4", "/var/lib/stunnel4")


def test_postfix_in_its_chroot(host):
    host.follow_the_manual("postfix")
    host.start_service("postfix", 25)
    send = f"{STOCK} curl -sS --ssl-reqd --cacert {CERTIFICATE} smtp://localhost -T -"
    for number, version in enumerate(VERSIONS):
        letter = f"Subject: letter {number}\r\n\r\nHello.\r\n".encode()
        host.run(f"{send} {version} --mail-from a@localhost --mail-rcpt root@localhost", letter)
        eventually(lambda n=number: f"letter {n}" in host.attempt("cat /var/mail/*")[1])
    master = "$(cat /var/spool/postfix/pid/master.pid)"
    host.expect_offloading(master, 2, "postfix", "/var/spool/postfix")


def test_postgresql(host):
    host.follow_the_manual("postgres")
    host.start_service("postgresql", 5432)
    host.run(f"{as_user('postgres')} psql", b"create user guest password 'word'")
    server = f"host=localhost sslmode=verify-full sslrootcert={CERTIFICATE}"
    # A session has a process of its own, so it stays open to be examined.
    client = host.start(f"{STOCK} psql -At '{server} dbname=postgres user=guest password=word'")
    print("select ssl, 6 * 7 from pg_stat_ssl where pid = pg_backend_pid();", file=client.stdin)
    client.stdin.flush()
    assert client.stdout.readline() == "t|42\n"
    host.expect_offloading("$(head -1 /run/postgresql/*-main.pid)", 1, "postgres")


def test_redis(host):
    host.follow_the_manual("redis")
    host.append(
        "/etc/redis/redis.conf",
        f"tls-port 6380\ntls-cert-file {CERTIFICATE}\ntls-ca-cert-file {CERTIFICATE}\n"
        f"tls-key-file {give_key_to(host, 'redis')}\n",
    )
    host.start_service("redis-server", 6380)
    client = (
        f"{STOCK} redis-cli -p 6380 --tls --cacert {CERTIFICATE} --cert {CERTIFICATE} --key {KEY}"
    )
    assert host.run(f"{client} set name value; {client} get name") == "OK\nvalue\n"
    host.expect_offloading("$(cat /run/redis/redis-server.pid)", 2, "redis")


def test_private_users_need_the_operators_word(host):
    """As systemd's PrivateUsers=true does, this hides the daemon's user."""
    host.follow_the_manual("redis")
    sign = f"openssl dgst -hex -sign {give_key_to(host, 'redis')} /dev/null"
    said = host.run(f"{as_user('redis')} unshare --map-current-user {sign}")
    assert "will not hand keys" in said and host.run(f"{STOCK} {sign}") in said
    assert host.operations() == 0
    host.run(f"GPUSSL_DAEMON_USER=65534 {as_user('redis')} unshare --map-current-user {sign}")
    assert host.operations() == 1


SERVERS = {
    "node": """
const [key, cert] = process.argv.slice(2).map((path) => require("fs").readFileSync(path));
require("https").createServer({ key, cert }, (_, reply) => reply.end("from node")).listen(8443);
""",
    "python3": """
import http.server, ssl, sys
context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
context.load_cert_chain(keyfile=sys.argv[1], certfile=sys.argv[2])
server = http.server.ThreadingHTTPServer(("", 8443), http.server.SimpleHTTPRequestHandler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
""",
}


@pytest.mark.parametrize("language", SERVERS)
def test_a_server_in(host, language):
    host.follow_the_manual("www-data")
    host.write("/srv/server", SERVERS[language])
    host.write("/srv/index.html", "from python3")
    command = f"{language} server {give_key_to(host, 'www-data')} {CERTIFICATE}"
    host.start(f"cd /srv; echo $$ >pid; exec {as_user('www-data')} {command}")
    host.await_port(8443)
    expect_page(host, f"from {language}", 8443)
    host.expect_offloading("$(cat /srv/pid)", 2, "www-data")


@pytest.mark.parametrize(("legacy_api", "operations"), [("on", 1), ("off", 0)])
def test_ssh_keygen_needs_the_legacy_api(host, legacy_api, operations):
    host.follow_the_manual("www-data", legacy_api=legacy_api)
    host.run("ssh-keygen -q -t rsa -b 2048 -N '' -f /srv/key; chown www-data /srv/key")
    sign = f"{as_user('www-data')} ssh-keygen -q -Y sign -n file -f /srv/key"
    signature = host.run(sign, b"text")
    assert "SSH SIGNATURE" in signature and signature == host.run(f"{STOCK} {sign}", b"text")
    assert host.operations() == operations
