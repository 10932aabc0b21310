"""How Postgres holds a decision's entry: its hashes and signature in binary, and without the names that all share.

A packed row is a kind, the signature, ``prev``, ``private`` if the kind is 2, and then three pieces of text with a
zero byte between them: the actor up to the end of the log's name, the seq, and the time. In the first, the byte 3
stands for ``_USUAL``. Every other row is the entry itself. Only the entry is ever hashed, signed or given out.
"""

import re
from binascii import a2b_base64, a2b_hex, b2a_base64, b2a_hex

_OPENING = b'{"event":{"actor":"'
_PREV = b'","prev":"'
_USUAL = b'"reason":"Action within task scope and not expired","resource":"'
_END = re.compile(
    rb'([0-9a-f]{64})(?:","private":"([0-9a-f]{64}))?","seq":([0-9]+),"time":"([0-9T:.Z-]+)'
    rb'","type":"decision\.made","v":1\},"sig":"([A-Za-z0-9+/]{85}[AQgw]==)"\}'
).fullmatch
_CLOSING = b'","seq":%s,"time":"%s","type":"decision.made","v":1},"sig":"%s"}'
_WITHOUT_PRIVATE = _OPENING + b"%s" + _PREV + b"%s" + _CLOSING
_WITH_PRIVATE = _OPENING + b"%s" + _PREV + b'%s","private":"%s' + _CLOSING


def pack(entry: bytes) -> bytes:
    """One that is not of the usual form is left as it is."""
    at = entry.rfind(_PREV)
    end = _END(entry, at + len(_PREV)) if at >= len(_OPENING) and entry.startswith(_OPENING) else None
    if not end or 3 in entry:  # which JSON would have escaped
        return entry
    prev, private, seq, time, signature = end.groups(b"")
    kind, text = b"\2" if private else b"\1", entry[len(_OPENING) : at].replace(_USUAL, b"\3", 1)
    return b"".join((kind, a2b_base64(signature), a2b_hex(prev + private), text, b"\0", seq, b"\0", time))


def unpack(row: bytes) -> bytes:
    """A damaged row gives a damaged entry, for a verifier to name."""
    kind = row[:1]
    if kind != b"\2" and kind != b"\1":
        return row
    pieces = row[129 if kind == b"\2" else 97 :].rsplit(b"\0", 2)
    if len(pieces) < 3:
        return row
    text, seq, time = pieces[0].replace(b"\3", _USUAL, 1), pieces[1], pieces[2]
    signature, prev = b2a_base64(row[1:65], newline=False), b2a_hex(row[65:97])
    if kind == b"\1":
        return _WITHOUT_PRIVATE % (text, prev, seq, time, signature)
    return _WITH_PRIVATE % (text, prev, b2a_hex(row[97:129]), seq, time, signature)
