"""The report: a page and a summary of the stored certificates."""
