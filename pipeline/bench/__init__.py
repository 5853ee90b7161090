"""Comparing providers: their quality, with a verdict, and their throughput under load. Start at runner.py.

plan.py chooses the queries and the caps, and gold.py reads what is right for each. runner.py sends them, with
one pipeline for each provider (provider_run.py), and load.py raises the rate. scores.py then works out the
figures with the SQL of queries/bench/, and verdict.py says who leads. figures.py has the result's fields.
"""
