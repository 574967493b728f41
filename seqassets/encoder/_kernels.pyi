from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float32]
_Product: TypeAlias = tuple[_Floats, _Floats]
_Norm: TypeAlias = tuple[_Floats, _Floats, float]

class Layer:
    def __init__(
        self,
        heads: int,
        bfloat16: bool,
        query_key_value: _Product,
        attention_out: _Product,
        attention_norm: _Norm,
        expand: _Product,
        contract: _Product,
        output_norm: _Norm,
        /,
    ) -> None: ...

def encode(
    input_norm: _Norm, layers: Sequence[Layer], hidden: _Floats, lengths: Sequence[int]
) -> None: ...
