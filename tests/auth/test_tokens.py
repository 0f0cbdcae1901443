"""Which secrets sign a token."""

import hmac

import pytest

from durable.auth import tokens

SECRETS = [
    "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIA\n-----END PRIVATE KEY-----",
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGhlbGxv",
    '{"kty": "oct", "k": "c29tZSByYW5kb20gYnl0ZXM"}',
    "é" * 32,
]


def signed_by_hand(secret):
    signed = ".".join(map(tokens.to_base64url, [b'{"alg":"HS256","typ":"JWT"}', b'{"sub":"ann"}']))
    return f"{signed}.{tokens.to_base64url(hmac.digest(secret.encode(), signed.encode(), 'sha256'))}"


@pytest.mark.parametrize("secret", SECRETS)
def test_any_text_is_a_secret(secret):
    assert tokens.verify(signed_by_hand(secret), secret) == {"sub": "ann"}
    assert tokens.sign({"sub": "ann"}, secret) == signed_by_hand(secret)


def test_an_empty_secret_verifies_nothing():
    with pytest.raises(ValueError, match="empty"):
        tokens.verify(signed_by_hand(""), "")


@pytest.mark.parametrize("token", ["", "junk", "!.!.!", "e30.e30.", signed_by_hand("another" * 5)])
def test_nothing_is_parsed_before_the_signature_holds(token):
    with pytest.raises(ValueError, match="signature is wrong"):
        tokens.verify(token, SECRETS[-1])


def test_a_signature_may_be_padded():
    assert tokens.verify(signed_by_hand(SECRETS[-1]) + "=", SECRETS[-1]) == {"sub": "ann"}


def test_leeway_moves_both_ends_and_is_bounded():
    claims = {"sub": "ann", "partition": "acme", "nbf": 10, "exp": 20}
    assert [tokens.identity_of(claims, now, 2000).expires_at_ms for now in (8000, 21_999)] == [22_000] * 2
    for now, cause in ((7999, "not valid yet"), (22_000, "expired")):
        with pytest.raises(ValueError, match=cause):
            tokens.identity_of(claims, now, 2000)
    for seconds in (-1, 301, float("nan"), "5", True):
        with pytest.raises(ValueError, match="leeway_seconds"):
            tokens.leeway_ms(seconds)
