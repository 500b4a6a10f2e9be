"""Clients that post JSON over plain sockets, so as to leave the cores to the server."""

import asyncio
import itertools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from .servers import HOST

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass
class Result:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    refused: int = 0

    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def p99_ms(self) -> float:
        return float(np.percentile(self.latencies, 99)) * 1000


class Load:
    """Posts the bodies in turn, over and over."""

    def __init__(self, port: int, path: str, bodies: Iterable[object]) -> None:
        def message(body: bytes) -> bytes:
            head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
            return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

        self.port = port
        self.messages = itertools.cycle([message(json.dumps(body).encode()) for body in bodies])
        self.idle: list[Connection] = []

    async def post(self, result: Result) -> bytes:
        start = perf_counter()
        connection = (
            self.idle.pop() if self.idle else await asyncio.open_connection(HOST, self.port)
        )
        reader, writer = connection
        writer.write(next(self.messages))
        head = await reader.readuntil(b"\r\n\r\n")
        [length] = re.findall(rb"(?i)\ncontent-length: (\d+)", head)
        body = await reader.readexactly(int(length))
        self.idle.append(connection)

        status = int(head.split()[1])
        assert status in (200, 429), body
        if status == 200:
            result.latencies.append(perf_counter() - start)
        else:
            result.refused += 1
        return body

    async def closed(self, clients: int, seconds: float) -> Result:
        """Each client sends its next request when it has its answer."""
        result, start = Result(), perf_counter()

        async def client() -> None:
            while perf_counter() < start + seconds:
                await self.post(result)

        await asyncio.gather(*(client() for _ in range(clients)))
        result.seconds = perf_counter() - start
        return result

    async def open(self, rate: float, seconds: float) -> Result:
        """Requests come at random times, whether the earlier ones have been answered or not."""
        result, start = Result(), perf_counter()
        times = np.sort(np.random.default_rng(0).uniform(0, seconds, int(rate * seconds)))
        async with asyncio.TaskGroup() as requests:
            for time in times:
                if (pause := start + time - perf_counter()) > 0:
                    await asyncio.sleep(pause)
                requests.create_task(self.post(result))
        result.seconds = perf_counter() - start
        return result
