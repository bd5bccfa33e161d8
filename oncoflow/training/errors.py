"""The errors of training that tuners handle."""


class Diverged(ArithmeticError):
    """The loss or the logits of a fit are no longer finite."""
