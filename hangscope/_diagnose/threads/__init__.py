"""Where every thread of a launch is, and what it holds."""
