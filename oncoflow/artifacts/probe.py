"""The predictions that a staged server must reproduce before its version goes live."""

from pydantic import BaseModel

# Far above the rounding differences between CPUs, and far below any change of model or preprocessing.
TOLERANCE = 1e-3
# The evaluation may have run in bfloat16 and the server in float32, or the reverse.
BFLOAT16_TOLERANCE = 0.1


class ExpectedPrediction(BaseModel):
    """A stored image file, by digest, and the evaluation's prediction for it.

    `probabilities` is None if the model refused to classify the image.
    """

    file: str
    probabilities: dict[str, float] | None
    tolerance: float = TOLERANCE
