"""Run a temporary PostgreSQL server on the loopback address, as the private Label Studio's database."""

import os
import secrets
import shutil
import socket
import subprocess
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch


def add_postgresql_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--postgresql", type=Path, metavar="DIR", help="use PostgreSQL in place of SQLite; DIR has initdb and pg_ctl"
    )


@contextmanager
def run_postgresql(bin_directory: Path | None) -> Iterator[None]:
    """Set Label Studio's database variables until the block exits. Do nothing if `bin_directory` is None."""
    if bin_directory is None:
        yield
        return
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    password = secrets.token_hex(16)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with TemporaryDirectory() as directory:

        def run_program(name: str, *arguments: str) -> None:
            command = [str(bin_directory.resolve() / name), "--pgdata=data", *arguments]
            subprocess.run(command, cwd=directory, user=user, stdout=subprocess.DEVNULL, check=True)

        Path(directory, "password").write_text(password)
        if user:
            shutil.chown(directory, user)
        run_program("initdb", "--username=postgres", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8")
        run_program("pg_ctl", "start", "--log=server.log", f"--options=-h 127.0.0.1 -p {port} -k ''")
        variables = {"POSTGRE_HOST": "127.0.0.1", "POSTGRE_PORT": str(port), "POSTGRE_PASSWORD": password}
        variables |= {"DJANGO_DB": "default", "POSTGRE_USER": "postgres", "POSTGRE_NAME": "postgres"}
        try:
            with patch.dict(os.environ, variables):
                yield
        finally:
            run_program("pg_ctl", "stop", "--mode=fast")
