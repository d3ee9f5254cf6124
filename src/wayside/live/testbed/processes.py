"""Starting servers as the commands that an operator would type, and stopping them."""

import subprocess
import sys
from pathlib import Path
from typing import Self

from wayside.errors import CheckError

_STOP_S = 10


class Process:
    """One `wayside serve`. It stops by itself if its parent dies."""

    def __init__(self, *arguments: object, log: Path) -> None:
        self.log, self._url = log, ""
        command = [sys.executable, "-m", "wayside", "serve", *map(str, arguments), "--until-eof"]
        with log.open("ab") as errors:
            self.child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,  # Ctrl-C reaches the parent alone, which stops it in turn
            )

    @property
    def url(self) -> str:
        """Where it listens. This waits until it does."""
        while not self._url:
            line = self.child.stdout.readline() if self.child.stdout else ""
            if not line:
                self.child.wait()
                self.check_alive()
            self._url = line.partition(" is listening on ")[2].strip()
        return self._url

    def check_alive(self) -> None:
        if (status := self.child.poll()) is not None:
            said = self.log.read_text(errors="replace").strip()[-2000:]
            raise CheckError(f"The server {self.log.stem} stopped with status {status}. {said}")

    def stop(self) -> int:
        """Ask it to stop, kill it if it will not, and give its exit status."""
        self.child.terminate()
        with self.child:  # closes the pipes, and waits
            try:
                self.child.wait(_STOP_S)
            except subprocess.TimeoutExpired:
                self.child.kill()
        return self.child.returncode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
