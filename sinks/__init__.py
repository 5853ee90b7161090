"""The run folder: journal, Parquet parts, DuckDB, and what reads them."""
