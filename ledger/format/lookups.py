"""What the store's table ``lookups`` holds. None of it is verified, so none of it may grant anything."""

from enum import StrEnum


class Lookup(StrEnum):
    """A row's name, or the start of it."""

    ENDED_TASK = "task:"  # and its id: how it ended
    SEEN_RECORD = "reported:"  # and the digest of an imported or spooled record: its seq
    SIGNED_OUT = "signed-out:"  # and the digest of a sign-in to the console that has been ended
    RELAY_REPORT = "relay"  # how far Kafka has got
    COSIGNATURES = "witnesses"  # what each witness last cosigned
