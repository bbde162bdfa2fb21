"""A private temporary folder that goes when its last user does, however the process ends."""

import os
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

from recon.errors import ReconError

# Waits until its input closes, which also happens when this process is terminated or killed. A library cannot
# own the signal handlers, and none would run on SIGKILL. The rename keeps tasks under way from adding files.
_SWEEPER = """
import os, shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read(1)
folder = sys.argv[1]
try:
    os.rename(folder, folder + ".old")
    folder += ".old"
except OSError:
    pass
shutil.rmtree(folder, ignore_errors=True)
"""


class Scratch:
    def __init__(self, home: str | os.PathLike[str] | None) -> None:
        home = Path(tempfile.gettempdir() if home is None else home).expanduser().absolute()
        try:
            home.mkdir(parents=True, exist_ok=True)
            self.path = Path(tempfile.mkdtemp(prefix="recon-", dir=home))
        except OSError as error:
            raise ReconError(f"Cannot keep temporary files in {home}: {error.strerror}. Set temp_dir.") from None
        command = [sys.executable, "-I", "-S", "-c", _SWEEPER, str(self.path)]
        sweeper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        self.remove = weakref.finalize(self, _sweep, sweeper, os.getpid())


def _sweep(sweeper: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:  # A forked child has a copy of the finalizer, but no right to the folder.
        sweeper.communicate(b"!")
