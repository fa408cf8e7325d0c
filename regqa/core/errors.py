"""The failures that a user can mend."""


class RegqaError(Exception):
    """Bad input or unfinished work. Each line of the message names one file or scan and the cause."""


class WriteError(RegqaError):
    """An output cannot be written. The next would fail too, so a stage stops at once."""


class NewerFormatError(RegqaError):
    """A later release wrote the file, so it must not be replaced as damaged."""
