"""From what a user asks for to checked settings. Start at `settings.py`.

`file.py` has the config's tables, `endpoints.py` joins each provider's table with its adapter and keys, and
`state.py` opens the ledger and the cache that the config names.
"""
