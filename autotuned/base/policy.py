"""What a call does about its record."""

from enum import IntEnum


class TuningPolicy(IntEnum):
    """The values are MIOpen's, so that they can be handed to it as they are."""

    NONE = 1
    DB_UPDATE = 2
    SEARCH = 3
    SEARCH_DB_UPDATE = 4
    DB_CLEAN = 5
