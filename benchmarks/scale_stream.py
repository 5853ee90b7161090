"""An unpaced `stream` from an async generator, with replies from memory. Usage: scale_stream.py COUNT"""

import sys
import time

import httpx
import trio

import querymill

HITS = [{"url": f"https://site{rank}.example/", "title": "Oak floors"} for rank in range(8)]
CONFIG = {"providers": {"p": {"kind": "exa", "rate": "unlimited", "api_key_env": "KEY"}}}


async def main(count: int) -> None:
    async def items():
        for number in range(count):
            yield f"oak floor {number}"

    body = httpx.Response(200, json={"results": HITS}).content
    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=body))
    async with querymill.stream(items(), config=CONFIG, transport=transport) as results:
        started, hits = time.process_time(), 0
        async for result in results:
            hits += len(result.hits)
        print((time.process_time() - started) / count * 1e6)
    assert hits == 8 * count


if __name__ == "__main__":
    trio.run(main, int(sys.argv[1]))
