"""Which apps this replica keeps, and the passes of all apps: each is rendered, and a kept one is run."""

import logging
import time
from collections.abc import Callable

from cede.agent.planning.status import AppStatus
from cede.agent.service.catalog import Listed
from cede.agent.service.keeper import Keeper
from cede.agent.service.members import Members
from cede.agent.service.reports import Findings
from cede.agent.service.roster import Roster
from cede.agent.service.services import Services
from cede.agent.service.site import Site
from cede.config.apps.application import Application
from cede.config.errors import CedeError

_log = logging.getLogger(__name__)


class Placement:
    def __init__(
        self, services: Services, members: Members, roster: Roster, site_of: Callable[[Application], Site]
    ) -> None:
        self.listed: dict[str, Listed] = {}  # As last shared out.
        self.owners: dict[str, str] = {}
        self.keepers: dict[str, Keeper] = {}
        self._unplaced: dict[str, Findings] = {}  # Apps whose destination cannot be found.
        self._services, self._members, self._roster, self._site_of = services, members, roster, site_of
        self._closed = False

    def share_out(self) -> list[str]:
        """Returns the apps that are new, or whose Application has changed."""
        before, listed = self.listed, self._services.catalog.apps
        self._members.announce(listed)
        owners, self.owners = self.owners, {name: self._members.owner(name) for name in listed}
        self.listed = listed
        new = [name for name, each in listed.items() if before.get(name) is not each]
        moved = [name for name in listed if owners.get(name) != self.owners[name]]
        for name in {*new, *moved, *(before.keys() - listed.keys())}:
            self._services.wake(name, 0)
        for name, keeper in list(self.keepers.items()):
            if not self._keeps(keeper.listed):
                keeper.close()  # Now, for it may be waiting in a sync.
                self._services.wake(name, 0)
        return new

    def run(self, name: str) -> None:
        listed, keeper = self.listed.get(name), self.keepers.get(name)
        if keeper and (keeper.closed or not self._keeps(keeper.listed)):
            self.keepers.pop(name).close()
            keeper = None
        if listed and self._keeps(listed):
            keeper = keeper or self._take(listed)
        else:
            self._unplaced.pop(name, None)
            self._services.metrics.remove_app(name)
            self._roster.assign(name, None)
        if listed:
            self._services.catalog.advance(listed)
            if listed.outage:
                self._services.wake(name, listed.outage.retry_at - time.time())
        if keeper and not self._closed:
            keeper.run()

    def findings(self, name: str) -> Findings | None:
        keeper = self.keepers.get(name)
        return keeper.findings if keeper else self._unplaced.get(name)

    def close(self) -> None:
        self._closed = True
        for keeper in list(self.keepers.values()):
            keeper.close()

    def _keeps(self, listed: Listed) -> bool:
        name = listed.app.name
        return self.listed.get(name) is listed and self.owners.get(name) == self._members.identity

    def _take(self, listed: Listed) -> Keeper | None:
        name = listed.app.name
        try:
            site = self._site_of(listed.app)
        except CedeError as error:
            if name not in self._unplaced:
                _log.error("%s", error, extra={"app": name})
            self._unplaced[name] = Findings(status=AppStatus(name=name, error=str(error)))
            return None
        self._unplaced.pop(name, None)
        self._services.metrics.add_app(name)
        self._roster.assign(name, site)
        keeper = self.keepers[name] = Keeper(listed, site, self._services)
        return keeper
