"""Facts about ranks, from what a hung job leaves behind: one reader a format. docs/jobs.md lists them."""
