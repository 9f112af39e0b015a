"""The `hjd-al` command. Errors are printed here, and nowhere else."""

import atexit
import gc
import os
import sqlite3
import sys
from importlib import import_module
from io import TextIOWrapper

# Set before the imports: the default threshold of 2,000 allocations rescans every module and vote many times.
gc.set_threshold(200_000)

from hjd_al.cli.app import app  # noqa: E402
from hjd_al.errors import HjdError  # noqa: E402
from hjd_al.models.distributed import run_on_main_process  # noqa: E402

for _module_name in ("collection", "invitations", "results", "annotators", "scores", "maintenance"):  # order of --help
    import_module(f"{__name__}.commands.{_module_name}")


@atexit.register
def _skip_shutdown_collections() -> None:
    if "torch" not in sys.modules:  # its extensions would report their frozen objects as leaks
        gc.freeze()


def main() -> None:
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")  # the search reads every installed package's metadata
    if isinstance(sys.stdout, TextIOWrapper):  # the terminal's encoding may lack a label's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        run_on_main_process(lambda: app.run_command_line(sys.argv[1:], "hjd-al"))
    except HjdError as error:
        sys.exit(f"Error: {error}")
    except sqlite3.DatabaseError as error:
        sys.exit(
            f"Error: a database cannot be used ({error}). Check the free disk space and the folder's permissions. "
            "The project's cache folder is safe to delete, and `hjd-al restore` brings back a damaged database."
        )
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, its permissions and the free disk space.")
