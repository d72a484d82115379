"""One module a cause, with its rule and its facts. `rules` lists them."""
