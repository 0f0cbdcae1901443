"""Keeping a client's rows in step with its actor's access, with no more than the protocol's reset (§4.6, §5.6).

A subscription whose view has changed is reset until its client comes with no cursor, so a lost reply does no harm. A
client clears its rows by the scopes that a fresh bootstrap echoes. So that echo also names the values that are lost.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from durable.app import App
from durable.partition.base.device_views import DeviceView, DeviceViews, Shown, subscription_key
from durable.partition.pull.feeds import can_change, has_alias
from durable.partition.pull.section import DraftSection
from durable.permissions.rights import Rights
from durable.protocol.scopes import ANY, MINE, ScopeLists, as_sets


class Following:
    """For one attempt at a pull. Making one resets the sections that need it, and widens the echo of others.

    A client that `is_inherited` has pulled these same subscriptions from a release that kept no views.
    """

    def __init__(
        self,
        app: App,
        stored: DeviceViews,
        sections: Sequence[DraftSection],
        has_outbox: Callable[[], bool],
        *,
        is_inherited: bool,
    ) -> None:
        self.has_changed = False
        """Whether access has changed since the client last had its rows."""
        self._app = app
        self._stored = stored
        self._sections = sections
        self._has_outbox = has_outbox
        self._is_inherited = is_inherited
        self._views: dict[DraftSection, DeviceView] = {}
        self._restarted: list[DraftSection] = []
        clearing = []
        for section in sections:
            if not (stored.by_key or (section.feed and section.feed.key)):
                continue
            view = stored.by_key.get(_key(section))
            if section.feed is None and view:
                clearing.append((section, _held(section, view)))
            elif section.feed and (view or section.feed.key):
                self._views[section] = self._follow(section, view) if view else self._begin(section)
                if section.wider_echo:
                    clearing.append((section, section.wider_echo))
        for section, echo in clearing:
            self._reload_overlapping(section, echo)

    @property
    def needs_another_round(self) -> bool:
        return any(view.was_cleared for view in self._views.values())

    def outcome(self, rights: Rights, unknown: Shown) -> DeviceViews | None:
        """What to store before the reply goes out, if anything. After a change, it needs the pull's cursors."""
        stored, views = self._stored, dict(self._views)
        if not views and stored == DeviceViews(stored.revision):
            return None
        for section in (each for each in self._restarted if each.cursor is not None):
            pins = (pin for pin in (views[section].pin, section.cursor) if pin is not None)
            views[section] = replace(views[section], pin=min(pins))
        # With an empty outbox, a client's later edits start from the rows that it has now.
        is_behind = stored.has_changed or bool(stored.shown or unknown)
        is_clean = is_behind and not self.has_changed and not self.needs_another_round and not self._has_outbox()
        has_changed = self.has_changed or (stored.has_changed and not is_clean)
        # It may have kept the rows of a table that it no longer follows.
        reloaded = {section.subscription.table for section in self._sections if section.feed and is_clean}
        shown = self._shown(
            rights, {name: each for name, each in {**stored.shown, **unknown}.items() if name not in reloaded}
        )
        by_key = {_key(section): view for section, view in views.items() if _is_needed(section, view)}
        is_kept = has_changed or bool(shown) or any(has_alias(self._app, each.subscription.scopes) for each in views)
        is_kept |= any(each.feed and each.feed.is_restricted for each in views)
        new = DeviceViews(stored.revision, by_key, shown, has_changed, is_kept)
        return None if new == stored else replace(new, revision=stored.revision + 1)

    def _begin(self, section: DraftSection) -> DeviceView:
        """For a subscription with no view on record, as after its client was long away."""
        feed, subscription = section.feed, section.subscription
        assert feed is not None
        is_whole = not feed.is_restricted and feed.sets == as_sets(subscription.scopes)
        is_fixed = not can_change(self._app, feed.table, subscription.scopes)
        if subscription.cursor <= 0 or (is_whole and (self._is_inherited or is_fixed)):
            return _view(section, feed.view_digest, feed.echo)
        self._reset(section)
        named = {
            variable: [each for each in values if each != MINE] for variable, values in subscription.scopes.items()
        }
        return _view(section, "", _union(feed.echo, named if all(named.values()) else {}))

    def _follow(self, section: DraftSection, view: DeviceView) -> DeviceView:
        feed, subscription = section.feed, section.subscription
        assert feed is not None
        is_same, has_lost = view.digest == feed.view_digest, as_sets(_held(section, view)) != feed.sets
        if subscription.cursor < 0 and subscription.bootstrap_state is None:
            if is_same and view.is_settled and not has_lost:
                return view
            self.has_changed = True
            self._restarted.append(section)
            if as_sets(echo := _union(feed.echo, _held(section, view))) != feed.sets:
                section.wider_echo = echo
            return replace(_view(section, feed.view_digest, echo), pin=view.pin if is_same else None)
        if not is_same or (view.pin is not None and subscription.cursor < view.pin):
            self._reset(section)
            return view
        if view.was_cleared:
            self._reset(section)
        if view.is_settled and not has_lost:
            return view
        # Undoing a pending write can bring a lost row back. If a bootstrap follows, its echo must still clear that.
        held = _held(section, view) if has_lost and self._has_outbox() else feed.echo
        return _view(section, "" if view.was_cleared else view.digest, held)

    def _reload_overlapping(self, source: DraftSection, echo: ScopeLists) -> None:
        """The client is about to drop all rows in `echo`, also those that another subscription has brought."""
        for section in self._sections:
            feed = section.feed
            if feed is None or section is source or feed.table.name != source.subscription.table or not feed.echo:
                continue
            if source.feed is None and echo.keys() == feed.echo.keys():
                continue  # What is revoked by these variables is lost to both.
            if all(not feed.sets[variable].isdisjoint(echo[variable]) for variable in echo.keys() & feed.echo.keys()):
                view = self._views.get(section) or _view(section, feed.view_digest, feed.echo)
                self._views[section] = replace(view, was_cleared=True)
                if section.subscription.cursor >= 0:
                    self._reset(section)

    def _reset(self, section: DraftSection) -> None:
        self.has_changed = True
        section.close("reset", "sync.cursor_expired")

    def _shown(self, rights: Rights, earlier: Shown) -> dict[str, dict[str, ScopeLists]]:
        shown = {table: dict(columns) for table, columns in earlier.items()}
        feeds = (section.feed for section in self._views if section.feed)
        for table, at in {(feed.table, at): None for feed in feeds for at in feed.projection.sight.columns}:
            now = rights.listed(table, rights.permits.by_table[table.name].hidden[at])
            columns, name = shown.setdefault(table.name, {}), table.columns[at].name
            before = as_sets(columns[name]) if name in columns else now
            both = {
                variable: _common(now[variable], before[variable]) for variable in sorted(now.keys() & before.keys())
            }
            columns[name] = {variable: sorted(values) for variable, values in both.items() if values}
        return shown


def _key(section: DraftSection) -> str:
    asked = section.subscription
    return (section.feed and section.feed.key) or subscription_key(asked.id, asked.table, asked.scopes)


def _is_needed(section: DraftSection, view: DeviceView) -> bool:
    feed = section.feed
    return feed is not None and (feed.key is not None or not view.is_settled or view.digest != feed.view_digest)


def _view(section: DraftSection, digest: str, held: ScopeLists) -> DeviceView:
    return DeviceView(digest, None if as_sets(held) == as_sets(section.subscription.scopes) else held)


def _held(section: DraftSection, view: DeviceView) -> ScopeLists:
    return section.subscription.scopes if view.held is None else view.held


def _union(one: ScopeLists, other: ScopeLists) -> ScopeLists:
    return {name: list(dict.fromkeys([*one.get(name, ()), *other.get(name, ())])) for name in {**one, **other}}


def _common(one: frozenset[str], other: frozenset[str]) -> frozenset[str]:
    return other if ANY in one else one if ANY in other else one & other
