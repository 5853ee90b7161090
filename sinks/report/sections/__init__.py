"""The parts of the report. Each has `render(data)`, which gives HTML, and a line in page.py."""
