"""The HTML report: one page that has no script and loads nothing. Start at page.py, which lists its sections.

A section is a function from `ReportData` to HTML, in tracking.py (positions over time), run.py (the run
itself) or bench.py. It reads its rows from a file of queries/, and builds on markup.py and charts.py, which
escape text.
"""
