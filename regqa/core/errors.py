"""The failures that a user can mend."""


class RegqaError(Exception):
    """Bad input or unfinished work. Each line of the message names one file or scan and the cause."""
