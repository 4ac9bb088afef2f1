"""The openssl command, unchanged."""

import json
import os
import subprocess

import pytest
from support import BUILD, environment, forced, free_ports, make_certificate, read_stats, run, speed

HANDSHAKES = {
    "tls13": ["-tls1_3"],
    "tls12-ecdhe": ["-tls1_2", "-cipher", "ECDHE-RSA-AES128-GCM-SHA256"],
    "tls12-rsa": ["-tls1_2", "-cipher", "AES128-SHA"],
}


@pytest.mark.parametrize("handshake", HANDSHAKES)
def test_s_server_handshakes_on_the_device(device, folder, handshake):
    certificate = make_certificate(folder / "server.pem", "localhost", 2048)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    stats = folder / "stats"
    with subprocess.Popen(
        ["openssl", "s_server", "-accept", address, "-cert", certificate, "-www", "-naccept", "1"],
        env=environment(**forced(device, GPUSSL_STATS_FILE=stats)),
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            assert any(line.startswith("ACCEPT") for line in server.stdout)
            client = run(
                *["openssl", "s_client", "-quiet", "-connect", address, *HANDSHAKES[handshake]],
                *["-CAfile", certificate, "-verify_return_error"],
                stdin="GET / HTTP/1.0\r\n\r\n",
            )
            assert "200 ok" in client.stdout, client.stderr
            assert server.wait(60) == 0
        finally:
            server.kill()
    (line,) = read_stats(stats)
    assert (line["rsa"]["device"], line["rsa"]["cpu"]) == (1, 0)
    assert ("emulator" in line["devices"][0]["name"]) == (device == "emulator")
    assert line["hmac"]["cpu_reasons"]["other_digest"] > 0


@pytest.mark.parametrize("jobs", [[], ["-async_jobs", "16"]], ids=["blocking", "async"])
def test_speed_with_the_provider_alone(device, folder, jobs):
    counted = speed("openssl", *jobs, "rsa512", folder=folder, device=device)["rsa"]
    assert counted["device"] > 0 and counted["cpu"] == 0


def test_keys_certificates_and_signatures(device, folder):
    ours = forced(device, GPUSSL_STATS_FILE=folder / "stats")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    generate = ["genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:1024", "-out", key]
    assert run("openssl", *generate, **ours).returncode == 0
    # -config makes openssl load the same file a second time.
    request = ["req", "-x509", "-new", "-key", key, "-subj", "/CN=x", "-out", certificate]
    assert run("openssl", *request, "-config", ours["OPENSSL_CONF"], **ours).returncode == 0
    assert (
        run("openssl", "verify", "-check_ss_sig", "-CAfile", certificate, certificate).returncode
        == 0
    )
    for command in (["pkey", "-in", key, "-text", "-check"], ["dgst", "-hex", "-sign", key]):
        assert run("openssl", *command, **ours).stdout == run("openssl", *command).stdout != ""
    lines = read_stats(folder / "stats")
    assert [line["rsa"]["device"] for line in lines] == [0, 1, 0, 1]


def test_enc_and_mac(device, folder):
    ours = forced(device, GPUSSL_STATS_FILE=folder / "stats")
    (folder / "plain").write_bytes(os.urandom(100_001))
    cipher = ["enc", "-aes-192-cbc", "-a", "-K", "11" * 24, "-iv", "22" * 16]
    mac = ["mac", "-digest", "SHA1", "-macopt", "key:k", "-in", folder / "plain", "HMAC"]
    for command in (mac, [*cipher, "-in", folder / "plain"]):
        output = run("openssl", *command, **ours).stdout
        assert output == run("openssl", *command).stdout != ""
    run("openssl", *cipher, "-d", "-out", folder / "again", stdin=output, **ours)
    assert (folder / "again").read_bytes() == (folder / "plain").read_bytes()
    hashed, encrypted, decrypted = read_stats(folder / "stats")
    assert hashed["hmac"]["device"] and encrypted["aes"]["device"] and decrypted["aes"]["device"]


def test_encrypt_files_example_is_readable_by_enc(device, folder):
    secret = folder / "secret"
    secret.write_text(run("openssl", "rand", "-hex", "32").stdout)
    files = [folder / str(size) for size in (0, 1, 16, 5000, 200_000)]
    for file in files:
        file.write_bytes(os.urandom(int(file.name)))
    command = [BUILD / "examples/encrypt_files", secret, *files]
    result = run(*command, **forced(device))
    assert json.loads(result.stdout)["aes"]["device"] == len(files), result.stderr
    decrypt = ["openssl", "enc", "-d", "-aes-256-cbc", "-iter", "1", "-pass", f"file:{secret}"]
    for file in files:
        assert run(*decrypt, "-in", f"{file}.enc", "-out", folder / "again").returncode == 0
        assert (folder / "again").read_bytes() == file.read_bytes()
    assert "0.enc: File exists" in run(*command, GPUSSL_OFFLOAD="never").stderr
