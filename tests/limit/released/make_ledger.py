"""Make ledger.sqlite and ledger.json, a ledger of format 1 with counts and learned limits.

    python tests/limit/released/make_ledger.py PATH/TO/querymill

The command must be that of commit d707ad7.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1]))

from support.sandbox import sandbox  # noqa: E402

LIMITS = {
    "learned": {"rate": "40/s", "enforcer": "sliding-log"},
    "headers": {"rate": "60/s", "enforcer": "fixed-window", "headers": "ietf-8"},
    "crowded": {"rate": "unlimited", "concurrency": 4, "latency": 0.05},
}
CONFIG = """
[providers.{name}]
kind = "exa"
base_url = "{url}"
api_key_env = "TEST_KEY"
rate = "auto"
quota = "1000/month"
cost = 0.01
[tenants.acme]
quota = "5000/month"
"""


def main(command):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"QUERYMILL_HOME": folder, "TEST_KEY": "secret-key-0123456789"}
        Path("list.csv").write_text("query,team\n" + "".join(f"query {n},acme\n" for n in range(600)))
        urls = {}
        for name, limit in LIMITS.items():
            with sandbox(canned=True, **limit) as served:
                urls[name] = served.url
                Path("config.toml").write_text(CONFIG.format(name=name, url=served.url))
                flags = ["-o", name, "-c", "config.toml", "--column", "tenant=team", "--no-cache", "--yes"]
                subprocess.run([command, "run", "list.csv", *flags], check=True)
        quota = json.loads(subprocess.check_output([command, "quota", "--json"]))
        facts = {"made_at": time.time(), "urls": urls, "quota": quota}
        (HERE / "ledger.json").write_text(json.dumps(facts) + "\n")
        shutil.copy("ledger.sqlite", HERE)


if __name__ == "__main__":
    main(sys.argv[1])
