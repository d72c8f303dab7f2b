"""The `dms` command, and the argument parsing and error reporting that all commands share."""
