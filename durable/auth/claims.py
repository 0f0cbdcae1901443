"""What the claims of a provider's token must say, once its signature holds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from durable.auth.tokens import refusal

Claim = str | Callable[[dict[str, Any]], object]
"""A claim's name, or a function of all the claims."""

_INSTEAD_OF_AUD = ("azp", "client_id")


def check_audience(claims: Mapping[str, Any], name: str, allowed: Sequence[str]) -> None:
    """The claim says whom the token is for: one party, or a list of which one must be allowed."""
    if not (found := claims.get(name)):
        other = next((each for each in _INSTEAD_OF_AUD if each in claims and each != name), None)
        advice = f"It has {other}, which audience_claim={other!r} checks in its place" if other else ""
        raise refusal(f"the token has no {name} claim", advice)
    parties = found if isinstance(found, list) else [found]
    if not all(isinstance(party, str) for party in parties) or not any(party in allowed for party in parties):
        raise refusal(f"the token's {name} is not this server's", f"The server takes {' or '.join(map(repr, allowed))}")


def check_values(claims: Mapping[str, Any], required: Mapping[str, object]) -> None:
    """Each claim has exactly its value, or one of a tuple's. None stands for a claim that is absent."""
    for name, value in required.items():
        found, choices = claims.get(name), value if isinstance(value, tuple) else (value,)
        if not any(found == each and type(found) is type(each) for each in choices):
            raise refusal(f"the token's {name} is not the one required", f"The server takes {value!r}")


def read(claims: dict[str, Any], claim: Claim) -> object:
    try:
        return claims.get(claim) if isinstance(claim, str) else claim(claims)
    except KeyError as error:
        raise ValueError(f"the token has no claim {error}") from None


def text(claims: dict[str, Any], claim: Claim, role: str) -> object:
    """For the actor or the partition, which every token must give."""
    if (found := read(claims, claim)) in (None, "") and isinstance(claim, str):
        raise refusal(f"the token has no claim {claim!r}", f"The argument {role} of jwks() says where that is")
    return found
