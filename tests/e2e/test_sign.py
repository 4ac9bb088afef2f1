"""gpussl sign and gpussl decrypt."""

import base64
import ctypes
import hashlib
import os
import pty
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest
from rsa_files import BLOCK, encrypt, names_in, openssl, sign
from support import BUILD, environment, eventually, make_certificate, needs_root

ENCODERS = {"hex": lambda data: data.hex().encode(), "base64": base64.b64encode}
DIGESTS = [hashlib.sha256(bytes([i])).digest() for i in range(3)]


@pytest.fixture
def key(folder):
    return make_certificate(folder / "key.pem", "x", 8 * BLOCK)


def command(key, operation, *more):
    """Options that come later replace these."""
    padding = "pkcs1" if operation == "sign" else "oaep"
    defaults = ["--key", key, "--padding", padding, "--in", "-", "--out", "-"]
    return [*map(str, [BUILD / "gpussl", operation, *defaults, *more])]


def gpussl(key, operation, *more, data=b"", prefix=(), **variables):
    result = subprocess.run(
        [*prefix, *command(key, operation, *more)],
        input=data,
        capture_output=True,
        env=environment(**variables),
        cwd=key.parent,
        timeout=300,
    )
    result.stderr = result.stderr.decode()
    return result


def output_of(*arguments, **options):
    result = gpussl(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal_of(*arguments, **options):
    result = gpussl(*arguments, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr


def start(key, operation, *more, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    variables = environment(GPUSSL_OFFLOAD="never")
    return subprocess.Popen(command(key, operation, *more), env=variables, **pipes | options)


def test_the_device_signs_and_decrypts(device, folder, key):
    repeats = 4 if device == "emulator" else 70_000
    forced = {"GPUSSL_DEVICE": device, "GPUSSL_OFFLOAD": "always", "GPUSSL_DEADLINE_MS": 60000}
    cases = {
        "sign": (DIGESTS, [sign(key, each) for each in DIGESTS]),
        "decrypt": ([encrypt(key, "oaep", each) for each in DIGESTS], DIGESTS),
    }
    for operation, (inputs, outputs) in cases.items():
        result = gpussl(key, operation, data=b"".join(inputs) * repeats, **forced)
        assert f"{3 * repeats} on a device, 0 on the CPU" in result.stderr
        assert result.stdout == b"".join(outputs) * repeats


def test_a_brief_input_starts_no_gpu_and_a_long_one_says_why_it_has_none(key):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert gpussl(key, "sign", data=DIGESTS[0], **hidden).stderr.endswith(" 1 on the CPU\n")
    result = gpussl(key, "sign", "--threads", 1, data=DIGESTS[0] * 2200, **hidden)
    assert re.search("2200 on the CPU: .*NVIDIA driver", result.stderr)


@pytest.mark.parametrize("form", ENCODERS)
def test_lines_as_people_save_them_give_the_same_signatures(key, form):
    lines = [ENCODERS[form](each) for each in DIGESTS]
    expected = b"".join(ENCODERS[form](sign(key, each)) + b"\n" for each in DIGESTS)
    respell = bytes.upper if form == "hex" else lambda line: line.replace(b"/", b"_").rstrip(b"=")
    for data in [
        b"\n".join(lines),
        b"\xef\xbb\xbf" + b"\r\n".join(lines) + b"\r\n",
        b"\r".join(lines) + b"\r",
        b"\n\n \t\r\n".join(lines) + b"\n\n",
        b"".join(b'\xef\xbb\xbf  "%s"\t\n' % each for each in lines),
        b"\n".join(map(respell, lines)),
        b"\r\n" * (3 << 20) + b"\n".join(lines),
    ]:
        assert output_of(key, "sign", "--format", form, data=data) == expected, data[:200]


@pytest.mark.parametrize("form", ENCODERS)
def test_plaintexts_of_every_length_and_byte_are_encoded_rightly(folder, key, form):
    plaintexts = [bytes(range(256))[at : at + 86 - at % 3] for at in range(0, 256, 41)]
    plaintexts += [b"\xfb\xef\xff", b"a", b""]
    data = b"\n".join(ENCODERS[form](encrypt(key, "oaep", each)) for each in plaintexts)
    lines = output_of(key, "decrypt", "--format", form, "--lengths", "lengths", data=data)
    assert lines == b"".join(ENCODERS[form](each) + b"\n" for each in plaintexts)
    assert (folder / "lengths").read_text().split() == [str(len(each)) for each in plaintexts]


def test_messages_are_hashed_as_they_are(key):
    messages = [b" two words ", "é".encode(), b"x" * (1 << 20)]
    data = b"\xef\xbb\xbf" + b"\r\n".join(messages)
    for name in ("sha1", "sha512"):
        expected = b"".join(sign(key, hashlib.new(name, each).digest(), name) for each in messages)
        assert output_of(key, "sign", "--messages", "--digest", name, data=data) == expected
    assert gpussl(key, "decrypt", "--messages").returncode == 2


def signatures_of(key, messages):
    return b"".join(sign(key, hashlib.sha256(each).digest()) for each in messages)


def test_output_n_is_of_line_n_or_the_input_is_refused(folder, key):
    blank, lone_cr = "is blank; give --blank-lines", "has a CR with no LF after it; give --lone-cr"
    for data, refusal, settled in [
        (b"a\n\nb\n", f"line 2 .* {blank}", {"sign": [b"a", b"", b"b"], "skip": [b"a", b"b"]}),
        (b" \r\nb", f"line 1 .* {blank}", {"sign": [b" ", b"b"], "skip": [b"b"]}),
        (b"a\r\rb\r", f"line 2 .* {blank}", {"sign": [b"a", b"", b"b"]}),
        (b"a\rb\nc\r\n", f"line 1 .* {lone_cr}", {"keep": [b"a\rb", b"c"]}),
        (b"a\nb\rc", f"line 2 .* {lone_cr}", {"split": [b"a", b"b", b"c"]}),
    ]:
        said = refusal_of(key, "sign", "--messages", "--out", "out", data=data)
        assert re.search(refusal, said) and names_in(folder) == ["key.pem"]
        option = "--blank-lines" if blank in refusal else "--lone-cr"
        for value, messages in settled.items():
            signed = output_of(key, "sign", "--messages", option, value, data=data)
            assert signed == signatures_of(key, messages)
    expected = signatures_of(key, [b"a", b"b"])
    for data in (b"a\nb\n\n \n", b"a\r\nb\r\n\r\n", b"a\rb\r\r", b"a\r\nb"):
        assert output_of(key, "sign", "--messages", data=data) == expected
    assert gpussl(key, "sign", "--blank-lines", "skip").returncode == 2


def test_a_bad_line_is_named_with_its_cause(key):
    good = DIGESTS[0].hex().encode()
    as_hex, as_base64 = ["--format", "hex"], ["--format", "base64"]
    for options, line, message in [
        (as_hex, good[:-2], "holds 31 bytes, not 32, the size that --digest gives"),
        (as_hex, good[:-1], "has 63 hex digits, not 64"),
        (as_hex, good[:-1] + b"g", 'is not hex: it has "g"'),
        (as_hex, good + b"  file.txt", "has more than one word"),
        ([*as_base64, "--digest", "sha384"], good, "is hex, not base64"),
        (as_base64, b"AAAA=AAA", 'is not base64: it has "="'),
        (["--messages"], b"a\0b", "has a zero byte"),
        (["--messages"], b"x" * ((1 << 20) + 1), "is longer than the limit of 1 MiB"),
    ]:
        before = b"a\r\nb\nc\n" if "--messages" in options else b"\r\n\n\r"
        said = refusal_of(key, "sign", *options, data=before + line + b"\n")
        assert f"line 4 of standard input {message}" in said
    assert "UTF-16" in refusal_of(key, "sign", *as_hex, data=good.decode().encode("utf-16"))

    good, bad = (encrypt(key, padding, b"x").hex().encode() for padding in ("oaep", "pkcs1"))
    data = (good + b"\n\n") * 200 + good + b"\n" + bad + b"\n\n" + bad
    assert "line 402 of standard input: bad padding" in refusal_of(
        key, "decrypt", *as_hex, data=data
    )


def test_a_line_past_the_limit_is_refused_before_it_ends(key):
    with start(key, "sign", "--format", "hex", bufsize=0) as process:
        process.stdin.write(b"0" * ((1 << 20) + 1))
        assert (
            process.wait() == 1 and b"line 1 of standard input is longer" in process.stderr.read()
        )


def test_text_is_not_taken_for_bytes(folder, key):
    digest = DIGESTS[0].hex()
    for data, advice in [
        (f"{digest}\n".encode() * 32, "use --format hex"),
        (digest.encode(), "use --format hex"),
        (f"\ufeff{digest}\r\n".encode() * 32, "use --format hex"),
        (f"{digest}\n".encode("utf-16-le") * 16, "use --format hex"),
        (base64.encodebytes(DIGESTS[0]) * 32, "--format base64"),
        ("Здравствуйте\n".encode() * 32, "--messages"),
        (b"thirty-two bytes make this line\n", "--messages"),
        (b"short\n", "--messages"),
        (DIGESTS[0] * 5000 + digest.encode() * 2, "block 5001 of"),
    ]:
        (folder / "in").write_bytes(data)
        for source in ("in", "-"):
            said = refusal_of(key, "sign", "--in", source, "--out", "out", data=data)
            assert "is text, where raw bytes were expected" in said and advice in said
    assert "use --format hex" in refusal_of(key, "decrypt", data=b"ab" * BLOCK)
    assert names_in(folder) == ["in", "key.pem"]

    # Only a block with no padding can be text, and then the option must say so.
    assert "is text" in refusal_of(key, "sign", "--padding", "none", data=b"a" * BLOCK)
    assert output_of(key, "sign", "--padding", "none", "--format", "raw", data=b"a" * BLOCK)


def test_no_output_may_be_an_input_by_any_path(folder, key):
    (folder / "in").write_bytes(DIGESTS[0])
    (folder / "pass").write_text("unused")
    (folder / "dangling").symlink_to("out")
    (folder / "here").symlink_to(".")
    files = ["--in", "in", "--pass", "file:pass", "--out", "out"]
    for name in ("key.pem", "in", "pass"):
        before = (folder / name).read_bytes()
        (folder / f"soft-{name}").symlink_to(name)
        (folder / f"hard-{name}").hardlink_to(folder / name)
        for path in (f"here/{name}", f"soft-{name}", f"hard-{name}"):
            for option in ("--out", "--lengths"):
                assert "are the same file" in refusal_of(key, "sign", *files, option, path)
        with (folder / name).open("ab") as file:
            appends = start(key, "sign", *files, "--out", "-", stdout=file, cwd=folder)
            assert b"are the same file" in appends.communicate()[1]
        assert (folder / name).read_bytes() == before
    with (folder / "in").open("rb") as file:
        reads = start(key, "sign", "--out", folder / "in", stdin=file)
        assert b"--out and --in are the same file" in reads.communicate()[1]
    for path in ("./out", "here/out", "dangling"):
        assert "--lengths and --out" in refusal_of(key, "sign", *files, "--lengths", path)
    assert not (folder / "out").exists()


def test_plaintexts_are_private_whatever_they_replace(folder, key):
    for name in ("plain", "lengths", "signed"):
        (folder / name).touch()
        (folder / name).chmod(0o664)
    if os.geteuid() == 0:
        os.chown(folder / "plain", 1, 1)
    (folder / "link").symlink_to("plain")
    data = encrypt(key, "oaep", b"secret")
    output_of(key, "decrypt", "--out", "link", "--lengths", "lengths", data=data)
    output_of(key, "sign", "--out", "signed", data=DIGESTS[0])
    modes = [(folder / name).stat().st_mode & 0o777 for name in ("plain", "lengths", "signed")]
    assert modes == [0o600, 0o600, 0o664]
    assert (folder / "plain").read_text() == "secret"
    assert (folder / "plain").stat().st_uid == os.geteuid()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_plaintext(folder, key, how):
    (folder / "out").write_text("old")
    default = lambda: how == signal.SIGKILL or signal.signal(how, signal.SIG_DFL)  # noqa: E731
    files = ["--out", "out", "--lengths", "-"]
    with start(key, "decrypt", *files, cwd=folder, bufsize=0, preexec_fn=default) as process:
        process.stdin.write(encrypt(key, "oaep", b"secret"))
        assert process.stdout.readline() == b"6\n"  # So the plaintext has been written.
        assert re.search(r"core file size +0 +0", Path(f"/proc/{process.pid}/limits").read_text())
        process.send_signal(how)
        assert process.wait() == -how
    assert names_in(folder) == ["key.pem", "out"] and (folder / "out").read_text() == "old"


@needs_root
def test_an_output_that_cannot_be_linked_is_copied_to_its_name(folder, key):
    if subprocess.run(["unshare", "-m", "true"]).returncode != 0:
        pytest.skip("needs the right to make a namespace")
    without_proc = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
    data = encrypt(key, "oaep", b"secret") * 3
    output_of(key, "decrypt", "--out", "out", data=data, prefix=without_proc)
    assert (folder / "out").read_text() == "secret" * 3 and names_in(folder) == ["key.pem", "out"]
    assert (folder / "out").stat().st_mode & 0o777 == 0o600


def test_each_answer_comes_without_waiting_for_more_input(key):
    with start(key, "sign", "--format", "hex", bufsize=0) as process:
        for digest in DIGESTS:
            process.stdin.write(digest.hex().encode() + b"\r")
            assert process.stdout.readline().decode() == sign(key, digest).hex() + "\n"
            process.stdin.write(b"\n")
    assert process.returncode == 0


def test_pipes_and_devices_serve_as_files(folder, key):
    (folder / "in").write_bytes(DIGESTS[0])
    (folder / "log").write_text("old")
    script = '"$@" --key <(sleep 0.1; cat key.pem) --in <(cat in) --out /dev/stdout >> log'
    output_of(key, "sign", prefix=["bash", "-c", script, "bash"])
    assert (folder / "log").read_bytes() == b"old" + sign(key, DIGESTS[0])
    assert "No space left" in refusal_of(key, "sign", "--in", "in", "--out", "/dev/full")
    assert "cannot read ." in refusal_of(key, "sign", "--in", ".")
    assert "block 1 of standard input has 1 bytes" in refusal_of(key, "sign", data=bytes(33))


def in_bash(script):
    return ["bash", "-c", script, "bash"]


def test_a_descriptor_is_written_as_it_was_opened(folder, key):
    signature, log = sign(key, DIGESTS[0]), folder / "log"
    (folder / "link").symlink_to("/dev/fd/3")
    for name in ("/dev/fd/3", "/proc/self/fd/3", "link"):
        log.write_text("old")
        inode = log.stat().st_ino
        output_of(key, "sign", "--out", name, data=DIGESTS[0], prefix=in_bash('"$@" 3>> log'))
        assert (log.read_bytes(), log.stat().st_ino) == (b"old" + signature, inode)
    between = in_bash('{ printf a >&3; "$@"; printf z >&3; } 3> log')
    output_of(key, "sign", "--out", "/dev/fd/3", data=DIGESTS[0], prefix=between)
    assert log.read_bytes() == b"a" + signature + b"z"
    for script in ('"$@" 3< log', '"$@" 3>&-'):
        said = refusal_of(
            key, "sign", "--out", "/dev/fd/3", data=DIGESTS[0], prefix=in_bash(script)
        )
        assert "cannot write /dev/fd/3: Bad file descriptor" in said
    assert log.read_bytes() == b"a" + signature + b"z"


def test_a_limit_on_a_file_s_size_leaves_nothing_partial(folder, key):
    for out, redirection in (("out", ""), ("-", ">> out"), ("/dev/fd/3", "3>> out")):
        (folder / "out").write_text("old")
        limited = in_bash(f'ulimit -f 1; "$@" {redirection}')
        options = ["--out", out, "--lengths", "lengths"]
        assert "File too large" in refusal_of(
            key, "sign", *options, data=DIGESTS[0] * 20, prefix=limited
        )
        assert names_in(folder) == ["key.pem", "out"] and (folder / "out").read_text() == "old"


@pytest.mark.parametrize(
    "words", ["--version", "--help", "sign --help", "key list --keys .", "check --config /dev/null"]
)
def test_every_command_fails_if_its_standard_output_is_lost(folder, words):
    (folder / "log").write_bytes(bytes(1020))
    for script, cause in [
        ('"$@" > /dev/full', "No space left"),
        ('"$@" >&-', "Bad file descriptor"),
        ('ulimit -f 1; "$@" >> log', "File too large"),
    ]:
        command = [*in_bash(script), BUILD / "gpussl", *words.split()]
        result = subprocess.run(command, cwd=folder, env=environment(), capture_output=True)
        assert result.returncode == 1
        assert f"cannot write standard output: {cause}" in result.stderr.decode()
    assert (folder / "log").read_bytes() == bytes(1020)


def test_progress_is_shown_on_a_terminal_alone(folder, key):
    with (folder / "in").open("wb") as file:
        file.truncate(32 << 22)
    terminal, its_end = pty.openpty()
    files = ["--in", folder / "in", "--out", "/dev/null", "--threads", 1]
    with start(key, "sign", *files) as quiet, start(key, "sign", *files, stderr=its_end) as shows:
        shown = bytearray()
        eventually(lambda: shown.extend(os.read(terminal, 200)) or shown.count(b"\r") > 1)
        shows.kill()
        quiet.kill()
        assert quiet.stderr.read() == b""
    os.close(terminal)
    os.close(its_end)
    assert re.match(rb"\d+ of 4194304 blocks \(\d+%\), \d+ a second", shown)


def test_random_files_of_lines_give_the_same_result_through_any_cuts(key):
    seeded = random.Random(1)
    expected = {each: sign(key, each).hex() for each in DIGESTS}
    digests = seeded.choices(DIGESTS, k=300)
    ends = [b"\n", b"\r\n", b"\r", b"\n\n", b" \r\n\r\n"]
    data = b"".join(each.hex().encode() + seeded.choice(ends) for each in digests)
    with start(key, "sign", "--format", "hex", "--out", key.parent / "out", bufsize=0) as process:
        while data:
            data = data[process.stdin.write(data[: seeded.randint(1, 90)]) :]
    assert (key.parent / "out").read_text().split() == [expected[each] for each in digests]


def test_keys_as_people_keep_them(folder, key):
    (folder / "pass").write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    secret = ["-passout", "pass:open sesame"]
    pem, certificate = openssl("pkey", "-in", key), openssl("x509", "-in", key)
    locked = openssl("rsa", "-in", key, "-traditional", "-aes128", *secret)
    bundle = openssl("pkcs12", "-export", "-in", key, *secret)

    def attempt(data, *more):
        (folder / "form").write_bytes(data)
        options = ["--padding", " PKCS1", "--digest", "SHA-256", *more]
        return gpussl(folder / "form", "sign", *options, data=DIGESTS[0], WRONG="wrong ")

    expected = sign(key, DIGESTS[0])
    for form in [
        certificate + pem,
        b"\xef\xbb\xbf" + pem.replace(b"\n", b" \r\n    "),
        pem.replace(b"\n", b"\r").strip(),
        pem.decode().encode("utf-16"),
        locked.replace(b"\n", b"\r\n"),
        openssl("rsa", "-in", key, "-traditional", "-outform", "DER"),
        openssl("pkcs8", "-topk8", "-in", key, "-outform", "DER", *secret),
        bundle,
        openssl("pkcs12", "-export", "-legacy", "-in", key, *secret),
    ]:
        assert attempt(form, "--pass", "file:pass").stdout == expected, form
    assert attempt(openssl("pkcs12", "-export", "-in", key, "-passout", "pass:")).stdout == expected
    for form in (locked, bundle):
        assert "needs a passphrase; give --pass" in attempt(form).stderr
        assert re.search("does not open .* spaces", attempt(form, "--pass", "env:WRONG").stderr)
    for form, message in [
        (pem + pem, f"several private keys, the second on line {len(pem.splitlines()) + 1}"),
        (b"\r\n" + pem[:500], "the key on line 2 has no END line"),
        (certificate, "no private key"),
        (
            openssl("pkcs12", "-export", "-nokeys", "-in", key, "-passout", "pass:"),
            "no private key",
        ),
        (pem.replace(b"BEGIN ", b"BEGIN OPENSSH "), "ssh-keygen"),
        (b"", "is empty"),
    ]:
        assert message in attempt(form).stderr
    assert attempt(pem, "--padding", "oaep").returncode == 2


def test_a_key_that_cannot_be_read_gets_its_true_cause(folder, key):
    legacy = ["-provider", "default", "-provider", "legacy", "-passout", "pass:right"]
    for conversion, cipher in [
        (["pkcs8", "-topk8", "-v1", "PBE-MD5-DES"], "DES-CBC"),
        (["pkcs8", "-topk8", "-v1", "PBE-SHA1-RC4-128", "-outform", "DER"], "RC4"),
        (["pkcs8", "-topk8", "-v2", "cast5-cbc"], "cast5-cbc"),
        (["rsa", "-traditional", "-des"], "DES-CBC"),
        (["pkcs12", "-export", "-keypbe", "PBE-SHA1-RC2-40"], "RC2-40-CBC"),
    ]:
        (folder / "old").write_bytes(openssl(*conversion, "-in", key, *legacy))
        said = refusal_of(folder / "old", "sign", "--pass", "env:PASS", PASS="right")
        assert f"encrypted with {cipher}, a cipher that OpenSSL has retired" in said

    p256 = openssl("genpkey", "-algorithm", "ec", "-pkeyopt", "group:P-256")
    der = openssl("pkcs8", "-topk8", "-nocrypt", "-outform", "DER", stdin=p256)
    for known, unknown, message in [
        ("2a8648ce3d030107", "2a8648ce3d03017f", "its curve is 1.2.840.10045.3.1.127"),
        ("2a8648ce3d0201", "2a8648ce3d027f", "its algorithm is 1.2.840.10045.2.127"),
    ]:
        (folder / "odd").write_bytes(der.replace(bytes.fromhex(known), bytes.fromhex(unknown)))
        assert message in refusal_of(folder / "odd", "sign")


@pytest.mark.parametrize("saved", [b"secret\r\n", b"\xef\xbb\xbfsecret\r\n"])
def test_a_passphrase_s_file_opens_what_openssl_encrypted_with_it(folder, key, saved):
    (folder / "pass").write_bytes(saved)
    for conversion in (["pkey", "-aes128"], ["rsa", "-traditional", "-aes128"]):
        locked = openssl(*conversion, "-in", key, "-passout", f"file:{folder}/pass")
        (folder / "locked").write_bytes(locked)
        signed = output_of(folder / "locked", "sign", "--pass", "file:pass", data=DIGESTS[0])
        assert signed == sign(key, DIGESTS[0])


def test_the_header_names_openssls_key_type_and_compiles_without_openssl():
    def compiles(line, *flags):
        command = ["cc", "-fsyntax-only", "-Werror", f"-I{BUILD.parent}/batching/include", *flags]
        text = f"#include <gpussl/gpussl.h>\n{line}\n"
        result = subprocess.run([*command, "-xc", "-"], input=text, text=True, capture_output=True)
        return result.returncode == 0

    imports = "int f(EVP_PKEY* key) { return gpussl_rsa_import(0, key, 0); }"
    assert compiles(imports)
    own = subprocess.check_output(["cc", "-print-file-name=include"], text=True).strip()
    bare = ["-nostdinc", "-ffreestanding", f"-isystem{own}"]
    assert not compiles(imports, *bare)
    assert compiles('int f(void) { return gpussl_rsa_load_file(0, "key", 0, 0); }', *bare)


def test_the_example_in_c_needs_no_openssl_of_its_own(folder, key):
    source = BUILD.parent / "examples" / "sign_digests.c"
    flags = [f"-I{BUILD.parent}/batching/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}"]
    subprocess.run(["cc", source, *flags, "-lgpussl", "-o", folder / "example"], check=True)
    (folder / "key.p12").write_bytes(openssl("pkcs12", "-export", "-in", key, "-passout", "pass:a"))

    def example(name, **variables):
        options = {"input": b"".join(DIGESTS), "env": environment(**variables)}
        return subprocess.run([folder / "example", folder / name], capture_output=True, **options)

    assert example("key.p12", KEY_PASSPHRASE="a").stdout == b"".join(sign(key, x) for x in DIGESTS)
    assert b"key.p12 needs a passphrase" in example("key.p12").stderr
    assert b"No such file" in example("missing").stderr


def test_the_c_interface_names_a_null_among_a_key_s_arguments():
    library, engine, handle = (
        ctypes.CDLL(BUILD / "libgpussl.so"),
        ctypes.c_void_p(),
        ctypes.c_uint(7),
    )
    library.gpussl_last_error.restype = ctypes.c_char_p
    settings = (ctypes.c_char_p * 2)(b"offload=never", None)
    assert library.gpussl_open(settings, ctypes.byref(engine)) == 0
    for call, arguments, name in [
        (library.gpussl_rsa_load, [None, ctypes.c_size_t(1), None, ctypes.byref(handle)], b"bytes"),
        (library.gpussl_rsa_load_file, [None, None, ctypes.byref(handle)], b"path"),
        (library.gpussl_rsa_load_file, [b"key.pem", None, None], b"handle"),
    ]:
        assert call(engine, *arguments) == 1 and library.gpussl_last_error() == name + b" is null"
    assert handle.value == 0
    library.gpussl_close(engine)
