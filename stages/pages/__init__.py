"""Reading the pages behind hits."""
