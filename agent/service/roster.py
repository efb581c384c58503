"""Which rollouts this replica attends to: those that its apps' records list."""

import threading

from cede.agent.service.rollouts import Attendant
from cede.agent.service.site import Site
from cede.agent.service.workqueue import WorkQueue
from cede.config.manifest import ObjectKey


class Roster:
    def __init__(self, width: int) -> None:
        self.queue = WorkQueue[Attendant]("rollout", Attendant.run, width, lane=lambda each: each.site)
        self._sites: dict[str, Site] = {}
        self._strays: dict[str, Site] = {}
        self._attendants: dict[str, dict[ObjectKey, Attendant]] = {}  # Each is replaced as a whole.
        self._lock = threading.Lock()

    def assign(self, app: str, site: Site | None) -> None:
        if site:
            site.wait_for_state()
            self._sites[app] = site
        else:
            self._sites.pop(app, None)
        self.refresh(app)

    def assign_strays(self, strays: dict[str, Site]) -> None:
        """Apps that have a record, and that no replica was given."""
        before, self._strays = self._strays, strays
        for app in before.keys() ^ strays.keys():
            self.refresh(app)

    def refresh(self, app: str) -> None:
        with self._lock:
            site, before = self._sites.get(app) or self._strays.get(app), self._attendants.get(app, {})
            keys = site.recorded_rollouts(app) if site else ()
            after = {key: each for key, each in before.items() if key in keys and each.site is site}
            for key in before.keys() - after.keys():
                before[key].close()
            for key in keys:
                if site and key not in after:
                    after[key] = Attendant(site, app, key, self.queue.add)
                    self.queue.add(after[key])
            if after:
                self._attendants[app] = after
            else:
                self._attendants.pop(app, None)

    def keys_of(self, app: str) -> tuple[ObjectKey, ...]:
        return tuple(self._attendants.get(app, ()))

    def get(self, app: str, key: ObjectKey) -> Attendant | None:
        return self._attendants.get(app, {}).get(key)

    def all(self) -> list[Attendant]:
        with self._lock:
            return [each for of_app in self._attendants.values() for each in of_app.values()]
