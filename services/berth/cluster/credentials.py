"""Where the API server is, and who we are to it."""

from __future__ import annotations

import contextlib
import os
import ssl
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str = field(default="", repr=False)
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)
    verify: bool = True
    server_name: str = ""
    proxy: str = field(default="", repr=False)  # the kubeconfig's proxy-url, which may hold a password
    namespace: str = ""  # of the context
    # How long these may be used before they are read again. A 401 ends that at once.
    good_for: float = field(default=60.0, compare=False)

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.authority.decode("ascii", "ignore") or None)
        # As in Go, any certificate that is given as an authority ends a chain, though it be an intermediate.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self.certificate:
            with secret_file(self.certificate + b"\n" + self.key) as pair:  # ssl reads key pairs only from files
                context.load_cert_chain(pair, password="")
        return context


# Reads the credentials afresh. It may block, and raises BadInput.
CredentialSource = Callable[[], Credentials]


@contextlib.contextmanager
def secret_file(content: bytes) -> Iterator[str]:
    """The path of a file that lasts for the `with`. On Linux it is only in memory, so not even a crash leaves it."""
    in_memory = hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir()
    with open(os.memfd_create("secret"), "wb") if in_memory else tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}" if in_memory else file.name
