"""The report: a self-contained HTML file that makes no network requests."""
