"""Reading the pages behind the hits, and rows that are URLs. Start at `stage.py`.

`stage` queues each outcome's top hits, and `backlog` starts their reads fairly across hosts. `reader` tries
the readers in order. The direct one is `crawl` (robots.txt, pacing, redirects) over `download` (one guarded
request). Its bodies go to a `pool` of processes that run `extract`. `cluster` moves that work to Dask.
"""
