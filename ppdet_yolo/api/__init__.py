"""The commands' work as functions. The commands only parse arguments and call these."""
