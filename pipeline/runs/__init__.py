"""Running a list into a folder. Start at `run.py`, which takes one invocation through these steps:

1. `resume.py` finds what the folder holds already, and `ids.py` which rows of the list that covers.
2. `plan.py` reads the list through, records it (`inputs.py`) and prices what is left.
3. `session.py` runs the pipeline, journals all that it does, and shows `progress.py`'s figures.
4. `summary.py` counts the result from the folder's tables. `status.py` does so from outside.

`job.py` keeps what `querymill resume` needs. The other commands that work on a folder are here too, each in
the module of its name.
"""
