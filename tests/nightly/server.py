"""A PostgreSQL server of our own: in a temporary folder, on loopback, and never as root."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def programs():
    """The folder of PostgreSQL's programs, or None."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextmanager
def postgres_server(*settings):
    """Gives the host and port. The superuser `postgres` needs no password; every other user does."""
    folder = Path(tempfile.mkdtemp(prefix="recon-postgres-"))
    user = "postgres" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)

    def run(program, *arguments):
        command = [programs() / program, "-D", folder / "data", *arguments]
        subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    own = [f"port={port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]
    try:
        run("initdb", "--no-sync", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C")
        (folder / "data/pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 md5\n"
        )
        run("pg_ctl", "start", "-w", "-l", folder / "log", "-o", " ".join(f"-c {setting}" for setting in own))
        try:
            yield f"127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
    finally:
        shutil.rmtree(folder)


@contextmanager
def session(uri):
    """Gives a function that runs statements, and returns the rows of the last."""
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:

        def execute(*statements):
            for statement in statements:
                cursor.execute(statement)
                rows = cursor.fetchall()
            return rows

        yield execute
