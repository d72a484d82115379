"""Jinja templates: the wording of the reports."""
