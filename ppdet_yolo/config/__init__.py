"""The registry and YAML configs. A config is a plain dict, with no global state behind it."""

SOURCES: list[str] = []  # the modules that register components, imported when a name is looked up
