"""Reading the first release's signed URLs, so that those which clients hold during a deploy work until they expire.

Nothing makes such a URL any more. This stays for as long as an app may upgrade straight from that release.
"""

import hashlib
import hmac


def _mac(secret: str, data: bytes) -> bytes:
    return hmac.digest(hmac.digest(secret.encode(), b"durable-edge-sync signed URLs", "sha256"), data, "sha256")


def has_signed(secret: str, payload: bytes, signature: bytes) -> bool:
    return hmac.compare_digest(signature, _mac(secret, payload))


def decrypt(secret: str, audience: bytes) -> bytes:
    nonce, data = audience[:16], audience[16:]
    mask = hashlib.shake_256(_mac(secret, b"stream:" + nonce)).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, mask, strict=True))
