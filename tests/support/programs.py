"""Real servers on loopback, for tests and benchmarks."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import time

import redis

_OTHER_NAMES = {"redis-server": ["valkey-server"], "chromium": ["chromium-browser", "google-chrome"]}


def program(name):
    """A missing program fails the test: nothing is skipped."""
    found = next(filter(None, map(shutil.which, [name, *_OTHER_NAMES.get(name, ())])), None)
    assert found, f"{name} is not on PATH; `make test` installs it"
    return found


def _first_port():
    """Each process has one of 20 ranges. The workers of one pytest never share theirs, as they might by their pids."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    number = os.getppid() + int(worker.removeprefix("gw")) if worker else os.getpid()
    return 12_000 + number % 20 * 1000


_PORTS = itertools.count(_first_port())


def free_port():
    """From below the range that outgoing connections use, and never the same one twice."""
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", next(_PORTS))) as probe:
            return probe.getsockname()[1]


def eventually(look, seconds=30, ignoring=()):
    """What `look` returns, once that is true."""
    give_up, seen = time.monotonic() + seconds, None
    while time.monotonic() < give_up:
        try:
            if seen := look():
                return seen
        except ignoring as error:
            seen = error
        time.sleep(0.05)
    raise AssertionError(f"not within {seconds} s; last seen: {seen!r}")


class Process:
    """In a process group of its own, which `kill` and the end of a `with` end."""

    def __init__(self, command, log, env=None):
        self.command, self.log, self._env = list(map(str, command)), log, {**os.environ, **(env or {})}
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(self.command, stdout=log, stderr=log, env=self._env, start_new_session=True)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()

    def stop(self):
        self.child.terminate()
        return self.child.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(f"--- {self.log.name}\n{self.log.read_text()[-4000:]}")


class Redis(Process):
    def __init__(self, folder, *flags, config=None, server="redis-server"):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        (folder := folder / f"redis-{self.port}").mkdir()
        (folder / "redis.conf").write_text('save ""' if config is None else config)
        command = [program(server), folder / "redis.conf", "--bind", "127.0.0.1", "--port", self.port]
        super().__init__([*command, "--dir", folder, *flags], folder / "redis.log")

    def start(self):
        super().start()
        eventually(lambda: socket.create_connection(("127.0.0.1", self.port)).close() or True, ignoring=OSError)


def certificate(folder, address="127.0.0.1"):
    """A folder like a kubernetes.io/tls Secret, for the address and localhost. It is its own authority."""
    folder.mkdir(exist_ok=True)
    names = f"subjectAltName=IP:{address},DNS:localhost"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-addext", names]
    subprocess.run(
        [*command, "-keyout", folder / "tls.key", "-out", folder / "tls.crt"], check=True, capture_output=True
    )
    shutil.copy(folder / "tls.crt", folder / "ca.crt")
    return folder


def host_port(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
