"""Running a list into a folder: plan, resume, record, summarise."""
