"""Watches a job, and captures it when it stalls."""
