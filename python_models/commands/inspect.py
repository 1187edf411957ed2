"""Say what a data file holds."""


def add_arguments(p): ...
