"""What a round fits to the derivatives of the loss."""

from stagewise.learners.componentwise import Linear, Spline

__all__ = ["Linear", "Spline"]
