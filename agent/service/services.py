"""What the keepers of all apps share."""

from collections.abc import Callable
from dataclasses import dataclass

from cede.agent.service.catalog import Catalog
from cede.agent.service.holds import Windows
from cede.agent.service.metrics import Metrics
from cede.agent.service.notifications import Notifier


@dataclass
class Services:
    catalog: Catalog
    metrics: Metrics
    notifier: Notifier
    timeout: float  # For one sync's waiting.
    wake: Callable[[str, float], None]  # Asks for a pass of an app after some seconds.
    look: Callable[[str], None]  # Asks for an app's Git to be read.
    windows: Windows
