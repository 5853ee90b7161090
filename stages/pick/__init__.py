"""Choosing, among a row's stored hits, the one that it asks for. Nothing is sent. Start at `rules.py`.

`website.py` finds an organisation's own site by a few fitted weights, and `names.py` compares names.
"""
