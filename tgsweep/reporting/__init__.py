"""Builds report.html, and its tables and figures as files for a paper."""
