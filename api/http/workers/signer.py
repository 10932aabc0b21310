"""A signing process. It speaks only to the ordering process, which sends the key with each list of messages."""

import signal
import sys

import msgspec

from counterfoil.api.http.workers.channel import LENGTH_BYTES, framed
from counterfoil.ledger.format.ed25519 import sign_quickly

Job = tuple[bytes, list[bytes]]


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # it is needed until the last answer, and ends with its input
        signal.signal(number, signal.SIG_IGN)
    jobs, results, decode = sys.stdin.buffer, sys.stdout.buffer, msgspec.msgpack.Decoder(list[Job]).decode
    signed: list[list[bytes]] = []
    try:
        while True:
            results.write(framed(signed))
            results.flush()
            asked = decode(jobs.read(int.from_bytes(jobs.read(LENGTH_BYTES))))
            signed = [[sign_quickly(message, secret) for message in messages] for secret, messages in asked]
    except (OSError, msgspec.DecodeError):
        return


if __name__ == "__main__":
    main()
