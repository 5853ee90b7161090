"""The one HTTP layer, for providers and pages alike. Start at `Connections.exchange` in `connections.py`.

It takes a kept connection or opens one, sends a `Request` once, and returns a `Reply` or raises `NoReply`,
which says whether the server can have done the work (`messages.py`). `plain.py` carries requests straight to
a provider, and `backends.py` those to a page, through a proxy or on a caller's transport. `redaction.py`
hides a key that a server echoes.
"""
