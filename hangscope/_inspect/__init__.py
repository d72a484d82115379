"""A capture as objects to look through, with no diagnosis. docs/inspect.md describes them."""
