"""A simulated search provider and language model, for trying querymill with no key and for testing it.

Start at `core.Sandbox`, which turns a request and a time into a reply, with `limits` for the rate limits,
`corpus` for the hits and `model` for chat. `server` puts it on a socket, `process` runs that beside a
pipeline, and `transport` serves it in trio's virtual time.
"""
