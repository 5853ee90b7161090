"""The limiter: when a request may start, and whether the quota and the budget allow it.

Every request waits for a *permit* from its account (one API key, or several that share a limit). Permits are
spaced evenly, at the lowest of three paces:

1. the rate that the user states, less some headroom;
2. the rate that the provider's headers give;
3. a rate that is learned. With nothing known, the pace rises until the provider refuses (429). It then
   measures what got through, holds just under that, and now and then tries a little faster.

A burst of refusals is a *stop*. It pauses the whole account, and ends when one trial request, a *probe*, is
accepted. The limiter also decides how many requests may be in flight, and counts a language model's tokens.

All of this state is a few small documents in a store (SQLite, Redis or memory). Each decision is a pure
function of them and the time, made in one transaction, so one process and many run the same code.

    account.py       Start here. The transaction, which takes a permit and charges the quotas
    pacer.py         When the next request may start, and which of the parts below hears of each reply
    learner.py       The learned rate
    refusals.py      Stops and probes; 429s and 503s that are not about the rate
    concurrency.py   How many requests to have in flight
    headers.py       The dialects of rate-limit headers; counters.py follows what they say
    tokens.py        Limits on tokens, and on the queries in batches
    rates.py         The settings; quota.py has quotas, tiers and tenants, and budget.py money
    store.py         SQLite and memory; redis.py shares the documents between machines
    diagnose.py      Names the kind of limit behind a finished run, for reports
"""
