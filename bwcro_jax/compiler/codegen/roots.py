"""The reciprocal square root, which is several times quicker where a processor estimates it."""

from bwcro_jax.compiler.codegen.assembler import Assembler, Reg
from bwcro_jax.compiler.ir import FLOAT32

_LANES = 16
_VECTOR = f"<{_LANES} x float>"


def rsqrt(x: Reg) -> Reg:
    """Within 1.5 units in the last place either way."""
    if not (x.asm.avx512 and x.dtype == FLOAT32):
        return 1 / x.call("sqrt")
    estimate = _estimate(x)
    error = (-(x * estimate)).fma(estimate, 1)  # NaN at 0 and ∞, where the estimate is exact
    return error.eq(error).choose((0.5 * estimate).fma(error, estimate), estimate)


def _estimate(x: Reg) -> Reg:
    """To 14 bits. Every width takes the same instruction, so that it gives the same bits."""
    asm, count = x.asm, x.asm.width if x.varying else 1
    whole = x.text if x.varying else asm.assign(f"bitcast {x} to <1 x float>")
    parts = []
    for first in range(0, count, _LANES):
        lanes = [min(first + lane, count - 1) for lane in range(_LANES)]
        operands = f"{_VECTOR} {_picked(asm, count, lanes, whole)}", f"{_VECTOR} zeroinitializer"
        call = asm.call("llvm.x86.avx512.rsqrt14.ps.512", _VECTOR, *operands, "i16 -1")
        parts.append(asm.assign(call))
    size = _LANES
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts, size = [_picked(asm, size, [*range(2 * size)], *pair) for pair in pairs], 2 * size
    joined = _picked(asm, size, [*range(count)], parts[0])
    text = joined if x.varying else asm.assign(f"bitcast <1 x float> {joined} to float")
    return Reg(asm, text, FLOAT32, x.varying)


def _picked(asm: Assembler, size: int, lanes: list[int], first: str, second: str = "poison") -> str:
    """Some lanes of two vectors of `size` floats, laid end to end."""
    mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
    return asm.assign(f"shufflevector <{size} x float> {first}, <{size} x float> {second}, {mask}")
