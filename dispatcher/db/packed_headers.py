"""An attempt's request headers as they are stored: JSON, deflated against what nearly all of them repeat."""

import zlib
from collections.abc import Mapping

import msgspec

# Stored rows refer to these bytes, so they can never change.
_USUAL = (
    b'"authorization":"***","svix-id":"msg_","svix-timestamp":"","svix-signature":"v1,'
    b'{"accept":"*/*","user-agent":"webhook-dispatcher/0.1.0","content-type":"application/json",'
    b'"webhook-timestamp":"1","webhook-signature":"v1,","webhook-id":"evt_=","webhook-attempt-id":"'
)
# Negative for raw deflate. Setting up zlib's usual 32 kB would cost more than the work.
_WINDOW_BITS = -10


def pack(headers: Mapping[str, str], attempt_id: str) -> bytes:
    packer = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=2, zdict=_USUAL + attempt_id.encode())
    return packer.compress(msgspec.json.encode(headers)) + packer.flush()


def unpack(packed: bytes, attempt_id: str) -> dict[str, str]:
    unpacker = zlib.decompressobj(_WINDOW_BITS, _USUAL + attempt_id.encode())
    return msgspec.json.decode(unpacker.decompress(packed), type=dict[str, str])
