"""What can go wrong with the sandbox."""

from cede.config.errors import CedeError


class SandboxError(CedeError):
    """The local control plane could not be installed or started."""


def missing_extra(error: ImportError) -> SandboxError:
    return SandboxError(
        f"the sandbox needs the Python module {error.name}",
        hint="Install cede with its `sandbox` extra; in a checkout: pip install '.[sandbox]'",
    )
