"""The staged sample that `hangscope demo` opens."""
