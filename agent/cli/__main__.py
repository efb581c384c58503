"""`python -m cede.agent.cli`, for where the `cede` script is not on PATH."""

from cede.agent.cli.main import main

main()
