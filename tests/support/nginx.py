"""A real nginx `limit_req` in front of a server on loopback."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.servers import free_port, program, serving

CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log /dev/null;
events {{}}
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp;
    scgi_temp_path tmp;
    limit_req_zone $server_port zone=all:1m rate={rate}r/s;
    server {{
        listen 127.0.0.1:{port};
        location / {{ limit_req zone=all burst={burst} nodelay; proxy_pass {upstream}; }}
    }}
}}
"""


@contextmanager
def limit_req(upstream, rate, burst=5):
    """Yield the proxy's URL. It refuses with nginx's default, a bare 503."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(
            CONFIG.format(upstream=upstream, rate=rate, burst=burst, port=port)
        )
        with serving([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "/dev/null"], port):
            yield f"http://127.0.0.1:{port}"
