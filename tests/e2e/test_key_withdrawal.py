"""When a command that takes a right away succeeds, no daemon signs under the old terms."""

import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
import threading

import pytest
from held_site import (
    ALLOW_SELF,
    NO_GPU,
    Site,
    expect_failure,
    files_under,
    make_pair,
    succeed,
)
from support import BUILD, Daemon, environment, eventually, needs_root, run

UNCONFIRMED = 3
DAEMON_USER = 60009


@pytest.fixture
def site(folder):
    daemon = Daemon(folder / "gpussl.sock", NO_GPU)
    site = Site(folder, daemon, "p256")
    site.trusted_user = DAEMON_USER
    site.hold()
    yield site
    daemon.kill()


@pytest.fixture
def second_daemon(site, folder):
    daemon = Daemon(folder / "second.sock", NO_GPU)
    daemon.options = site.daemon.options
    yield daemon
    daemon.kill()


def as_user(site, uid):
    """Options for a client of that user's, to whom the build may be closed."""
    module = shutil.copy(BUILD / "gpussl.so", site.folder)
    configuration = site.folder / "openssl.cnf"
    text = (BUILD / "openssl.cnf").read_text()
    configuration.write_text(text.replace(str(BUILD / "gpussl.so"), module))
    return {"user": uid, "OPENSSL_CONF": configuration}


def test_odd_files_do_not_stop_a_removal(site):
    site.daemon.start()
    with site.server() as signs, socket.socket(socket.AF_UNIX) as odd:
        assert signs()
        odd.bind(str(site.keys / "odd.key"))
        os.mkfifo(site.keys / "pipe.key")
        (site.keys / "folder.key").mkdir()
        succeed(site.command("remove", "www"))
        assert not signs()


def test_a_daemon_with_no_descriptor_left_lets_go(site):
    site.daemon.start()
    pid = site.daemon.process.pid
    with site.server() as signs:
        assert signs()
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, limits[1]))
        assert signs()
        succeed(site.command("remove", "www"))
        assert not signs()


def test_every_daemon_on_the_folder_lets_go(site, second_daemon):
    site.daemon.start()
    second_daemon.start()
    with site.server() as first, site.server(GPUSSL_SOCKET=second_daemon.socket) as second:
        assert first() and second()
        succeed(site.command("remove", "www"))
        assert not first() and not second()

        second_daemon.kill()
        site.hold()
        assert first() and site.listed()["uses"] == 1
        succeed(site.command("remove", "www"))
        assert not first()


def test_a_replaced_key_signs_for_its_grace_and_no_longer(site, folder):
    site.daemon.start()
    new, _ = make_pair(folder / "new")
    with site.server() as old_signs:
        assert old_signs()
        succeed(site.add("--replace", key=new))
        assert old_signs() and site.sign().returncode == 0
        succeed(site.add("--replace", "--grace", 0, key=new))
        assert not old_signs()

        succeed(site.add("--replace"))
        assert old_signs()
        succeed(site.add("--replace", "--grace", 1, key=new))
        eventually(lambda: not old_signs(), 60)
        assert site.sign().returncode == 0


@needs_root
def test_allow_and_deny_hold_at_once(site):
    site.daemon.start()
    user = as_user(site, 60001)
    for _ in range(2):
        assert site.sign(**user).returncode != 0
        succeed(site.command("allow", "www", "60001"))
        succeed(site.sign(**user))
        succeed(site.command("deny", "www", "60001"))


def test_sign_only_holds_at_once(site, folder):
    key, _ = make_pair(folder / "rsa", "rsa2048")
    site.hold("--replace", key=key)
    site.daemon.start()
    sealed, use = folder / "sealed", ["openssl", "pkeyutl", "-inkey", site.reference]
    succeed(site.client(*use, "-encrypt", "-out", sealed, stdin="hello"))
    assert succeed(site.client(*use, "-decrypt", "-in", sealed)) == "hello"
    succeed(site.add("--sign-only", key=key))
    assert site.client(*use, "-decrypt", "-in", sealed).returncode != 0
    succeed(site.sign())


def test_a_stopped_daemon_is_waited_for_and_then_reported(site):
    site.daemon.start()
    succeed(site.sign())
    site.daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, site.daemon.process.pid, os.WSTOPPED)
    # The daemon is then two changes behind.
    succeed(site.command("allow", "www", "60001"))
    expect_failure(site.command("deny", "www", "nobody"), "stopped or hung", UNCONFIRMED)

    command = [BUILD / "gpussl", "key", "remove", "www", "--keys", site.keys]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as removal:
        assert removal.stdout.readline() == b"Removed www.\n"
        with pytest.raises(subprocess.TimeoutExpired):
            removal.wait(0.2)
        site.daemon.process.send_signal(signal.SIGCONT)
    assert removal.returncode == 0 and site.sign().returncode != 0


def test_a_daemon_of_the_last_release_keeps_its_keys_and_confirms_nothing(site):
    def greet_as_version_three(listener):
        for _ in range(3):
            with listener.accept()[0] as client:
                client.recv(4096)
                client.send(b"GPSL" + struct.pack("<II", 3, 1))

    (site.keys / ".socket").symlink_to(site.daemon.socket)
    before = files_under(site.folder)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(site.daemon.socket))
        listener.listen()
        threading.Thread(target=greet_as_version_three, args=[listener], daemon=True).start()
        expect_failure(site.add(), "is of gpussl 0.2.0", status=1)
        expect_failure(site.command("deny", "www", "nobody"), "restart it", status=1)
        assert files_under(site.folder) == before
        expect_failure(site.command("remove", "www"), "is of gpussl 0.2.0", UNCONFIRMED)
    assert not (site.keys / "www.key").exists()
    site.hold()


def test_a_credential_hides_a_key_until_it_disappears(site, folder):
    credentials = folder / "credentials"
    shutil.copytree(site.keys, credentials)
    site.daemon.start(CREDENTIALS_DIRECTORY=credentials)
    with site.server() as signs:
        expect_failure(site.command("remove", "www"), "from a credential", UNCONFIRMED)
        assert signs()
        assert "hides this one" in site.add(*ALLOW_SELF).stderr
        shutil.rmtree(credentials)
        eventually(lambda: not site.add(*ALLOW_SELF).stderr)
        assert signs()
        succeed(site.command("remove", "www"))
        assert not signs()


@needs_root
def test_a_file_that_is_edited_or_given_away_is_followed(site, folder):
    stored, user = site.keys / "www.key", as_user(site, 65534)
    program = shutil.copy(BUILD / "gpussl", folder)
    for path in (folder, site.keys, stored):
        os.chown(path, DAEMON_USER, -1)
    site.daemon.start(program, user=DAEMON_USER)
    succeed(site.sign(**user))
    text = stored.read_text()
    stored.write_text(text.replace("allow 65534", "allow 65533"))
    assert site.sign(**user).returncode != 0
    stored.write_text(text)
    with site.server() as signs:
        assert signs()
        os.chown(stored, 0, -1)
        eventually(lambda: not signs())
        os.chown(stored, DAEMON_USER, -1)
        assert signs()


@needs_root
def test_a_secrets_volume_supplies_keys(site, folder):
    """The kubelet's layout, for a pod whose fsGroup is the daemon's group."""
    volume, edition = folder / "volume", folder / "volume/..2026_01_01"
    edition.mkdir(parents=True)
    shutil.copy(site.keys / "www.key", edition)
    shutil.chown(edition / "www.key", group="nogroup")
    (edition / "www.key").chmod(0o440)
    (volume / "..data").symlink_to(edition.name)
    (volume / "www.key").symlink_to("..data/www.key")
    volume.chmod(0o3777)
    os.chown(folder, DAEMON_USER, -1)
    site.daemon.options[-1] = volume
    site.daemon.start(shutil.copy(BUILD / "gpussl", folder), user=DAEMON_USER)
    succeed(site.sign(**as_user(site, 65534)))
    removal = run(BUILD / "gpussl", "key", "remove", "www", "--keys", volume)
    expect_failure(removal, "change the Secret itself")
    (edition / "www.key").unlink()
    assert site.sign(**as_user(site, 65534)).returncode != 0
