"""The exception that invalid input raises."""


class DmsError(Exception):
    """An error that the user can fix. The message gives the cause, the location and the remedy."""
