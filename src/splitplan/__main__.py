"""`python -m splitplan`."""

from splitplan.cli.main import main

main(prog_name="splitplan")
