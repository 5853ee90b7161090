import json

import pytest
from support.site import _Handler, article, prose, reply, site

PAGE = (
    f"<h2>Ferries</h2><p>{prose('ferries', 5)}</p>"
    "<h2>Opening</h2><p>The harbour bridge opened in 1932. It took eight years to build.</p>"
    "<h2>Tolls</h2><p>A toll of four dollars is charged to each car that goes south.</p>"
)


class Web:
    """Exa on loopback, and the pages that its hits lead to. `asked` has each query sent."""

    def __init__(self, server):
        self.origin, self.asked = server.origin, []

    def exa(self, handler):
        query = json.loads(handler.rfile.read(int(handler.headers["content-length"])))["query"]
        self.asked.append(query)
        if "refused" in query:
            return reply('{"error": "bad query"}', 400, "application/json")(handler)
        return reply(json.dumps({"results": self.hits(query)}), type="application/json")(handler)

    def hits(self, query):
        return [
            {"url": f"{self.origin}/{n}", "title": f"{query} {n}", "highlights": [f"=snippet {n}"]}
            for n in (() if "nothing" in query else (1, 2, 3, 4))
        ]

    def get(self, handler):
        found = handler.path in ("/1", "/2", "/3")
        return reply(article(body=PAGE) if found else "Nothing here", 200 if found else 404)(handler)


@pytest.fixture
def web(tmp_path, monkeypatch):
    """Also moves into an empty folder, with a config in force that points the provider here."""
    with site() as server:
        web = Web(server)
        methods = {"do_POST": lambda handler: web.exa(handler), "do_GET": lambda handler: web.get(handler)}
        server.RequestHandlerClass = type("Handler", (_Handler,), methods)
        table = f'base_url = "{web.origin}"\nrate = "unlimited"\napi_key_env = "TEST_KEY"\n'
        pages = "allow_private = true\nhost_delay = 0\nworkers = 1\n"
        (config := tmp_path / "config.toml").write_text(f"[providers.exa]\n{table}[pages]\n{pages}")
        monkeypatch.setenv("QUERYMILL_CONFIG", str(config))
        monkeypatch.chdir(tmp_path)
        yield web
