"""One module for each `vrzoo` command."""
