"""Answers and pages kept between runs. `stage.py` is the stage, and `store.py` the SQLite file under it."""
