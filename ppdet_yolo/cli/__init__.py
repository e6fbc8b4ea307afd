"""Arguments, progress, messages and exit codes. Each command imports the rest only to run."""
