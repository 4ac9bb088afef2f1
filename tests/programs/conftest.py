import contextlib

import pytest
from host import CERTIFICATE, KEY, Host
from support import make_certificate


@pytest.fixture(scope="session")
def identity(tmp_path_factory):
    """A key for localhost, and then its certificate."""
    text = make_certificate(tmp_path_factory.mktemp("key") / "both", "localhost", 2048).read_text()
    at = text.index("-----BEGIN CERTIFICATE")
    return text[:at], text[at:]


@pytest.fixture
def host(identity):
    """gpussl is installed there, and not yet enabled."""
    with contextlib.closing(Host()) as host:
        host.install()
        for path, text in zip((KEY, CERTIFICATE), identity, strict=True):
            host.write(path, text)
        yield host
