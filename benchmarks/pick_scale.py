"""The cost of `export --pick` on a workbook, at two sizes, beside the same export with the first hit.

python benchmarks/pick_scale.py FILE [--rows 100000]

FILE is as for pick.py. Its searches are repeated under numbered names, and every other domain is made
distinct, as in a real list. Every figure is for a whole process.
"""

import argparse
import json
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import xlsxwriter
from export import show
from speed import measure


def serper(cases):
    def answer(query):
        n = int(query.split()[-1])
        urls = [hit["url"] for hit in cases[n % len(cases)]["hits"]]
        urls[::2] = [url.replace(".com", f"{n}.com", 1) for url in urls[::2]]
        titles = [hit["title"] for hit in cases[n % len(cases)]["hits"]]
        return {"organic": [{"link": url, "title": title} for url, title in zip(urls, titles, strict=True)]}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
            answers = [answer(each["q"]) for each in asked] if isinstance(asked, list) else answer(asked["q"])
            self.send_response(200)
            self.send_header("Content-Length", str(len(body := json.dumps(answers).encode())))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    ThreadingHTTPServer.request_queue_size = 256
    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def run(work, cases, rows, port):
    with xlsxwriter.Workbook(work / "list.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Company", "Number", "City"])
        for n in range(rows):
            sheet.write_row(n + 1, 0, [cases[n % len(cases)]["name"], n, cases[n % len(cases)]["city"]])
    (work / "config.toml").write_text(
        f'[providers.serper]\nbase_url = "http://127.0.0.1:{port}"\nrate = "unlimited"\nbatch_size = 50\n'
    )
    command = ["run", work / "list.xlsx", "-o", work / "out", "-c", work / "config.toml", "--no-cache"]
    command += ["--query", "site={Company} {Number}"]
    environment = {"SERPER_API_KEY": "benchmark-key", "QUERYMILL_HOME": str(work / "home")}
    measure([sys.executable, "-m", "querymill", *map(str, command)], **environment)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    cases = [json.loads(line) for line in options.file.read_text(encoding="utf-8").splitlines()]
    print("| | CPU seconds | Peak MB |\n|---|--:|--:|")
    with serper(cases) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for rows in (options.rows // 10, options.rows):
            with tempfile.TemporaryDirectory() as scratch:
                run(work := Path(scratch), cases, rows, server.server_address[1])
                export = ["-m", "querymill", "export", work / "out", "-o", work / "found.xlsx"]
                show(f"{rows:,} rows, the first hit", *export)
                show(f"{rows:,} rows, picked", *export, "--pick", "website")
        server.shutdown()
