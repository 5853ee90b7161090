"""The run folder: a journal that takes every event at once, and the Parquet parts that it is turned into.

Start at `journal.py`, which says why a crash loses nothing. `schema.py` declares the tables, `writer.py`
holds a folder for its one writer, and `database.py` reads one, at any time, through DuckDB.
"""
