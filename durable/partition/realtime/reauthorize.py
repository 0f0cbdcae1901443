"""Keeping each socket's scopes true while it is open."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from durable.app import App, hooks_of
from durable.events import log_error
from durable.identity import Identity
from durable.partition.access.resolver import Access, ScopeResolver
from durable.partition.base.host import Host
from durable.partition.base.ledger import Ledger
from durable.partition.base.requests import Registration
from durable.partition.pull.feed import Feed
from durable.partition.pull.feeds import feeds_for
from durable.partition.realtime.deltas import Deltas
from durable.partition.realtime.dependents import dependencies_of
from durable.partition.realtime.sender import POLICY, TRY_AGAIN
from durable.partition.realtime.session import Grant, Session
from durable.partition.realtime.sessions import Sessions
from durable.protocol.errors import SyncError

CONCURRENT_RESOLVERS = 4
RESOLVE_ATTEMPTS = 5


def grant_for(
    app: App,
    identity: Identity,
    origin: str,
    registration: Registration | None,
    access: Access,
    feeds: Sequence[Feed | None] | None = None,
) -> Grant:
    """A round has the `feeds` at hand."""
    if feeds is None and registration is not None:
        with suppress(SyncError):  # Then nothing is sent, and the client's next pull is told why.
            feeds = feeds_for(app, access.rights, registration.subscriptions, registration.schema_version)
    feeds = feeds or [None] * len(registration.subscriptions if registration else ())
    effective, permits = [feed.echo if feed else None for feed in feeds], hooks_of(app).permits.digest
    views = {feed.key: feed.view_digest for feed in feeds if feed and feed.key}
    scopes = access.allowed.granted if permits else {}
    return Grant(identity, origin, registration, effective, dependencies_of(access.lookups), views, scopes, permits)


class Reauthorizer:
    """Resolves a socket's scopes again when they may have changed."""

    def __init__(
        self, app: App, host: Host, ledger: Ledger, resolver: ScopeResolver, sessions: Sessions, deltas: Deltas
    ) -> None:
        self._app = app
        self._host = host
        self._ledger = ledger
        self._resolver = resolver
        self._sessions = sessions
        self._deltas = deltas
        self._turns = asyncio.Semaphore(CONCURRENT_RESOLVERS)

    def apply(self, session: Session, grant: Grant, access: Access) -> bool:
        """Registers the socket, and resolves again if its access changed while that was being worked out."""
        limits = [at for at in (grant.identity.expires_at_ms, access.until) if at is not None]
        session.state.expires_at = min(limits, default=None)
        outdated = self._resolver.is_outdated(access)
        if outdated:
            self.recheck([session], self._ledger.announced)
        return self._sessions.register(session, grant)

    def recheck(self, sessions: Iterable[Session], sent_through: int) -> None:
        """Stops the sockets' deltas and presence until their scopes have been resolved again.

        Without a resolver, scopes come from the credentials. Then the client must present those again.
        """
        for session in sessions:
            if hooks_of(self._app).scope_resolver is None:
                self._sessions.close(session, POLICY, "sync.auth_required")
                continue
            session.recheck = True
            if session.backlog is None:
                session.backlog = []
                self._host.spawn(self._resolve(session, sent_through if session.state.live else None))

    async def _resolve(self, session: Session, sent_through: int | None) -> None:
        sessions, changed = self._sessions, False
        try:
            for _ in range(RESOLVE_ATTEMPTS):
                async with self._turns:
                    if not session.open:
                        return
                    session.recheck = False
                    access = await self._resolver.resolve(session.grant.identity)
                if not session.open:
                    return
                old = session.grant
                grant = grant_for(self._app, old.identity, old.origin, old.registration, access)
                # While its dependencies stand, a commit that matters sets the flag. Only new ones were unwatched.
                if grant.dependencies == old.dependencies:
                    access = access._replace(tick=None)
                if not session.recheck and not self._resolver.is_outdated(access):
                    session.state.has_old_view |= grant.views != old.views
                    changed = self.apply(session, grant, access) or grant.views != old.views
                    break
            else:
                raise RuntimeError("the actor's access kept changing")
            self._release(session, None if changed else sent_through)
        except Exception as error:
            log_error("socket.recheck_failed", error, partition=self._ledger.store.partition)
            sessions.close(session, TRY_AGAIN, "")
        finally:
            sessions.settle()

    def _release(self, session: Session, sent_through: int | None) -> None:
        backlog, session.backlog = session.backlog or [], None
        if sent_through is not None and session.state.live and not session.in_round:
            self._deltas.resume(session, sent_through)
        else:
            self._sessions.sender.wake(session)  # Its pull tells it of a lost scope, or brings a new one's commits.
        for action in backlog:
            action()
