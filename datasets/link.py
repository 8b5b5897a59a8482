"""One end of the channel between a solver process and its parent."""

import pickle
import socket
from typing import Any


class Link:
    """Objects go in turns, one each way. Pickling on the socket itself copies no large bytes."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._incoming = end, end.makefile("rb")

    def fileno(self) -> int:
        return self._end.fileno()

    def send(self, message: Any) -> None:
        with self._end.makefile("wb") as outgoing:
            pickle.dump(message, outgoing, pickle.HIGHEST_PROTOCOL)

    def recv(self) -> Any:
        """Raises `ConnectionError` if the other end has gone."""
        try:
            return pickle.load(self._incoming)
        except (EOFError, pickle.UnpicklingError):
            raise ConnectionError from None

    def close(self) -> None:
        self._incoming.close()
        self._end.close()
