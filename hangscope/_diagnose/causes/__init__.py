"""One module a family of causes. Each judges one stuck obstacle."""
