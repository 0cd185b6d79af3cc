"""What the emitter needs to know of a processor's vector registers."""

from typing import NamedTuple


class Registers(NamedTuple):
    """A set of vector registers.

    Attributes:
        width: The bytes in each.
        number: How many there are.
        has_masks: Whether loading only some lanes is as quick as loading all.
    """

    width: int
    number: int
    has_masks: bool


AVX512 = Registers(width=64, number=32, has_masks=True)
AVX2 = Registers(width=32, number=16, has_masks=False)
SSE = Registers(width=16, number=16, has_masks=False)
NEON = Registers(width=16, number=32, has_masks=False)
