"""`querymill mcp`, through the SDK's own client."""

import os
import sys

import mcp
from support.sandbox import sandbox


def server(tmp_path, url, *flags):
    (config := tmp_path / "config.toml").write_text(
        f'[providers.sandbox]\nbase_url = "{url}"\nrate = "50/s"\ncost = 0.01'
    )
    arguments = ["-m", "querymill", "mcp", "-c", str(config), *flags]
    return mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ)))


async def test_search_fetch_and_research_under_a_budget(tmp_path):
    with sandbox(price=0.01) as served:
        async with server(tmp_path, served.url, "--budget", "0.01") as client:

            async def call(tool, **arguments):
                reply = await client.call_tool(tool, arguments)
                assert reply.is_error == ("error" in reply.structured_content)
                return reply.structured_content

            assert {tool.name for tool in (await client.list_tools()).tools} == {
                "search",
                "fetch",
                "research",
            }
            hit = (await call("search", query="parse a JSON document"))["hits"][0]
            page = await call("fetch", target=hit["id"], max_tokens=50)
            assert (page["url"], len(page["text"]), page["next_offset"]) == (hit["url"], 200, 200)
            assert (await call("fetch", target=hit["url"]))["text"].startswith(page["text"])
            assert (
                "[1]" in (await call("research", question="Parse a JSON document?"))["summary"]
            )  # from the cache
            assert (await call("search", query="something else"))["error"]["kind"] == "budget"
            assert 'mean "country"' in (await call("search", query="oak", contry="DE"))["error"]["message"]
            assert "country must be" in (await call("search", query="oak", country="?"))["error"]["message"]
            assert (await call("fetch", target="hit-unknown"))["error"]["kind"] == "bad_input"
            assert (await call("fetch", target=f"{served.url}/nowhere"))["error"]["kind"] == "unreadable"
        assert served.stats()["billed"] == 1


async def test_the_time_ceiling(tmp_path):
    with sandbox(canned=True, hang_rate=1) as served:
        async with server(tmp_path, served.url, "--timeout", "0.3") as client:
            reply = await client.call_tool("search", {"query": "oak"})
    assert reply.is_error
    assert reply.structured_content["error"].items() >= {"kind": "deadline", "retryable": True}.items()
