"""The run folder: its journal, Parquet parts, schemas and database."""
