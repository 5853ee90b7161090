"""The Python API. Start at `running.py` (a list into a folder), `streaming.py` (results as they finish) or
`client.py` (one search at a time, which `mcp.py` serves to agents). All three run the same pipeline, and
`bridge.py` lets asyncio and trio callers alike use it.
"""
