"""Real PostgreSQL and Temporal servers on loopback, each in a temporary folder and gone after its `with` block."""

import glob
import hashlib
import hmac
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from base64 import b64encode
from pathlib import Path

import psycopg

from tests.support import need
from tests.support.ports import free_port

PASSWORD = "s3cret-of-the-journal"

_with_new_journals = set()


def _scratch_space():
    """A folder in memory if it has room, and else None. Deleting a server's many files from a disk can take 20 s."""
    if os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 4 * 2**30:
        return "/dev/shm"
    return None


def _quick_verifier():
    """The password as PostgreSQL stores it, but hashed once in place of 4,096 times, which each connection repeats."""
    salt = b"salt"
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), salt, 1)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(b64encode(part).decode() for part in (salt, stored_key, server_key)))


class Server:
    process = None
    parent_folder = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="surefoot-", dir=self.parent_folder))
        self.port = free_port()
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        if self.process:
            self.stop()
        shutil.rmtree(self.folder)

    def launch(self, command, ready, **options):
        log, deadline = self.folder / "log", time.monotonic() + 90
        with log.open("ab") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, cwd=self.folder, **options)
        while not ready():
            assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)


class PostgresServer(Server):
    """`database()` and the quicker `schema()` give the URL of an empty journal."""

    def __init__(self, *, for_tests=False):
        """A benchmark has the default settings. No test cuts the power, and small buffers make connecting cheap."""
        self._settings = []
        self._stored_password = PASSWORD
        if for_tests:
            self._settings = ["-F", "--shared_buffers=16MB", "--jit=off", "--max_wal_size=64MB", "--autovacuum=off"]
            self._stored_password = _quick_verifier()
            self.parent_folder = _scratch_space()

    def prepare(self):
        found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
        need(found, "PostgreSQL's server is not installed")
        self.bin, self._names = Path(found).resolve().parent, itertools.count()
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}  # The server refuses to run as root.
        (self.folder / "password").write_text(self._stored_password)
        for path in (self.folder, self.folder / "password") if self._as else ():
            shutil.chown(path, "nobody")
        options = ["-U", "surefoot", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"]
        quiet = {"stdout": subprocess.DEVNULL, **self._as}
        subprocess.run([self.bin / "initdb", *options, "data"], cwd=self.folder, check=True, **quiet)

    def start(self):
        command = [self.bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.launch([*command, *self._settings], self._ready, **self._as)

    def stop(self):
        """As abrupt as a crash: the next start has to recover from the write-ahead log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def url(self, name="postgres"):
        return f"postgresql://surefoot:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def database(self, options=""):
        name = self._new_name()
        query(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def schema(self):
        name = self._new_name()
        query(self.url(), f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def _new_name(self):
        _with_new_journals.add(self)
        return f"journal_{next(self._names)}"

    def _ready(self):
        try:
            return query(self.url(), "SELECT 1")
        except psycopg.OperationalError:
            return False


def end_journals_connections():
    """Surefoot keeps its connections open, and a server takes only a hundred. So a test ends those that it leaves."""
    while _with_new_journals:
        server = _with_new_journals.pop()
        if server.process.poll() is None:
            ours = "application_name LIKE 'surefoot%'"
            query(server.url(), f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}")


class PgBouncer(Server):
    """A connection pooler before a `PostgresServer`. All its clients' transactions share one connection."""

    def __init__(self, postgres):
        self._postgres = postgres

    def prepare(self):
        self.program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        need(self.program, "PgBouncer is not installed")
        self.folder.chmod(0o755)
        (self.folder / "users").write_text(f'"surefoot" "{PASSWORD}"')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )

    def start(self):
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        self.launch([self.program, "pgbouncer.ini"], lambda: "process up" in (self.folder / "log").read_text(), **user)

    def stop(self):
        self.process.kill()
        self.process.wait()


def query(url, sql):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(sql)
        return cursor.fetchall() if cursor.description else None


class TemporalServer(Server):
    """The development server, with its state in memory."""

    def prepare(self):
        self.program, self.address = shutil.which("temporal"), f"127.0.0.1:{self.port}"
        need(self.program, "The temporal command is not on PATH (conda-forge has it as temporalio-cli)")

    def start(self):
        command = [self.program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        command += ["--namespace", "shop", "--dynamic-config-value", "matching.enableFairness=true"]
        for use in ("Read", "Write"):  # The server takes turns within each partition of a task queue.
            command += ["--dynamic-config-value", f"matching.numTaskqueue{use}Partitions=1"]
        env = {"HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self.launch(command, lambda: "Server:" in (self.folder / "log").read_text(), env=env)

    def stop(self):
        self.process.kill()
        self.process.wait()
