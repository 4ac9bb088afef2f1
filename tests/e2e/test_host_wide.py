"""Everyday programs under a copy of this host's openssl.cnf, after gpussl enable."""

import shutil
import socket
import ssl
import subprocess
import sys
import threading

import pytest
from support import BUILD, environment, forced, make_certificate, read_stats, run


class Host:
    def __init__(self, folder, device):
        self.folder, self.on_device = folder, device != "cpu"
        file = shutil.copy("/etc/ssl/openssl.cnf", folder)
        assert run(BUILD / "gpussl", "enable", "--config", file).returncode == 0
        self.variables = forced(device) if self.on_device else {"GPUSSL_OFFLOAD": "never"}
        self.variables |= {"OPENSSL_CONF": file, "GPUSSL_STATS_FILE": folder / "stats"}

    def run(self, *command, stock=False, signs=None):
        """Returns the output. `signs` is how many private operations the command must make."""
        (self.folder / "stats").unlink(missing_ok=True)
        variables = environment(**({} if stock else self.variables))
        command = [str(word) for word in command]
        result = subprocess.run(command, env=variables, cwd=self.folder, capture_output=True)
        assert result.returncode == 0, result.stderr
        if signs is not None:
            rsa = read_stats(self.folder / "stats")[0]["rsa"]
            assert (rsa["device"], rsa["cpu"]) == ((signs, 0) if self.on_device else (0, signs))
        return result.stdout

    def openssl(self, line, **expectations):
        return self.run("openssl", *line.split(), **expectations)

    def same(self, line, signs=None):
        assert self.openssl(line, signs=signs) == self.openssl(line, stock=True)


@pytest.fixture
def host(folder, device, request):
    if request.param == "cpu" and device != "emulator":
        pytest.skip("the CPU's case needs no second run")
    return Host(folder, "cpu" if request.param == "cpu" else device)


pytestmark = pytest.mark.parametrize("host", ["device", "cpu"], indirect=True)


@pytest.mark.parametrize("kind", ["RSA", "RSA-PSS"])
def test_keys_and_certificates(host, kind):
    host.openssl(f"genpkey -algorithm {kind} -pkeyopt rsa_keygen_bits:1024 -out key")
    for options in ("-text", "-pubout", "-check -noout", "-outform DER"):
        host.same(f"pkey -in key {options}")
    host.openssl("pkey -in key -aes-256-cbc -passout pass:word -out locked")
    host.same("pkey -in locked -passin pass:word")
    host.openssl("req -x509 -key key -subj /CN=root -out root", signs=1)
    host.openssl("req -new -key key -subj /CN=leaf -out request", signs=1)
    host.openssl("x509 -req -in request -CA root -CAkey key -set_serial 1 -out leaf", signs=1)
    host.same("verify -auth_level 0 -check_ss_sig -CAfile root root")
    host.same("x509 -in leaf -text")


def test_cms_and_pkcs12(host):
    make_certificate(host.folder / "both", "x", 1024)
    (host.folder / "text").write_bytes(bytes(range(256)) * 40)
    host.same("cms -sign -binary -noattr -nodetach -signer both -in text -outform DER", signs=1)
    for padding in ("pkcs1", "oaep"):
        recipient = f"-recip both -keyopt rsa_padding_mode:{padding}"
        host.openssl(f"cms -encrypt -binary -aes-128-cbc -in text -out sealed {recipient}")
        host.same("cms -decrypt -binary -in sealed -recip both", signs=1)
    host.openssl("pkcs12 -export -in both -passout pass:word -macalg sha1 -out bundle")
    host.same("pkcs12 -in bundle -passin pass:word -nodes")
    host.same("dgst -sign bundle -passin pass:word text", signs=1)


PYTHON_CLIENT = """
import socket, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[1])
context.load_cert_chain(sys.argv[1])
plain = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
with context.wrap_socket(plain, server_hostname="localhost") as connection:
    connection.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
    print(connection.recv(100))
"""


@pytest.mark.parametrize("client", ["curl", "python"])
def test_clients_with_a_certificate(host, client):
    both = make_certificate(host.folder / "both", "localhost", 2048)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=both)
    context.load_cert_chain(both)
    context.verify_mode = ssl.CERT_REQUIRED

    def serve():
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(1000)
            connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        port = listener.getsockname()[1]
        # The system's Python, since another may carry an OpenSSL of its own.
        python = shutil.which("python3", path="/usr/bin") or sys.executable
        curl = ["curl", "-sS", "--noproxy", "*", "--cacert", both, "--cert", both]
        curl += ["--resolve", f"localhost:{port}:127.0.0.1", f"https://localhost:{port}/"]
        command = curl if client == "curl" else [python, "-c", PYTHON_CLIENT, both, port]
        assert b"hello" in host.run(*command, signs=1)
