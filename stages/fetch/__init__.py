"""Sending searches to a chain of providers, with retries, fallbacks and paging.

Start at `routing.py`, which says how a search gets its answer and holds every decision. The rest carries
those decisions out:

- `jobs.py`: a search under way is a job. Its states, and the events that change them.
- `fetcher.py`: the entry point. It keeps each job in the queue that its state names.
- `lane.py`: a lane is one provider of the chain. It forms batches, reserves money and waits for permits.
- `sending.py`: one request, from its journal entry to its cost.
- `health.py`: the circuit breaker, and the test of whether a provider's empty answers are true.
- `paging.py`: the saved pages of unfinished searches.
- `collector.py`, `tickets.py`: providers that take a task now and answer it later.
- `bottleneck.py`: what holds a run back, for the live line.
- `providers/`: the adapters, which do no I/O.
"""
