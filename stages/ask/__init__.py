"""Filling typed columns from the texts that a folder holds for each row, with a language model.

Start at `stage.Asking`. For each row, `evidence` chooses the passages to show and writes the prompt, `chat`
is the adapter that sends it through an ordinary lane, and `fields.check` lets a value into its cell only
if a stored text bears it out. `values` reads numbers and dates as people write them.
"""
