"""One module per annotation format. Each has `find(tree)`, which lists what it can read."""
