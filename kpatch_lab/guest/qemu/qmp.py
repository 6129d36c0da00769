"""A blocking face on qemu.qmp's asynchronous client."""

import asyncio
import concurrent.futures
import logging
import socket
import threading
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from qemu.qmp import QMPClient, QMPError

from kpatch_lab.core.errors import LabError

_TIMEOUT, _TIME_TO_CANCEL = 60, 30

# Its errors reach us as exceptions; without a handler they would be printed as well.
logging.getLogger("qemu.qmp").addHandler(logging.NullHandler())
logging.getLogger("qemu.qmp").propagate = False


class Qmp:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._client: Any = QMPClient()  # it types an event's fields as `object`
        self._listening: concurrent.futures.Future[None] | None = None

    def connect(
        self, connection: socket.socket, on_event: Callable[[str, Mapping[str, Any]], None]
    ) -> None:
        async def listen() -> None:
            async for event in self._client.events:
                on_event(event["event"], event.get("data", {}))

        self._call("connect", self._client.connect(connection))
        self._listening = asyncio.run_coroutine_threadsafe(listen(), self._loop)

    def execute(self, command: str, arguments: Mapping[str, object] | None = None) -> Any:
        return self._call(command, self._client.execute(command, arguments))

    def send_descriptor(self, name: str, descriptor: int) -> None:
        async def send() -> None:
            self._client.send_fd_scm(descriptor)
            await self._client.execute("getfd", {"fdname": name})

        self._call("getfd", send())

    def close(self) -> None:
        if self._listening:
            self._listening.cancel()
        with suppress(LabError):  # it reports, once more, that QEMU has gone
            self._call("disconnect", self._client.disconnect())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, what: str, work: Coroutine[Any, Any, Any]) -> Any:
        # Work that went on after its timeout would race with close().
        limited = asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, _TIMEOUT), self._loop)
        try:
            return limited.result(_TIMEOUT + _TIME_TO_CANCEL)
        except (QMPError, OSError, EOFError) as error:  # a timeout is an OSError too
            raise LabError(f"QMP {what} failed: {str(error) or type(error).__name__}") from error
