"""Evaluating a loss and rounding its derivatives, by the CPU's own functions."""

import functools
from typing import Any

import numpy as np
from numba import types

from stagewise.cuda.block import across, blocks_of, meet, threads_of, total
from stagewise.cuda.dialect import cuda
from stagewise.cuda.launch import Kernel, device_kernel
from stagewise.losses.evaluation import BLOCK_ROWS, Evaluation, Fit, Setting, named_after, weight_of
from stagewise.runtime.hashing import mix, uniform
from stagewise.runtime.jit import Array, inline
from stagewise.runtime.sums import EXPONENTS, tally_entry
from stagewise.tree.quantize import (
    Derivatives,
    choose_rounding,
    find_largest,
    is_too_coarse,
    round_shard,
    sum_magnitudes,
    sum_of,
)

MOST_ROWS_PER_BLOCK = 2**18  # so that sums of half mantissas fit 32 bits
SUMMARY = np.dtype(
    [(name, np.float64) for name in ("gradient_scale", "hessian_scale", "dispersion")]
    + [(name, np.int64) for name in ("first", "last", "is_too_coarse")]
)


@functools.cache
def evaluator(evaluation: Evaluation) -> Kernel:
    on_block = evaluation.on_block

    def evaluate(fit: Fit, scratch: Array, tally: Array, setting: Setting) -> None:
        # Shared memory adds 32 bits at a time, so each mantissa is tallied in two halves.
        halves, own, rows = cuda.shared.array(0, types.int32), scratch[cuda.blockIdx.x], fit.scores.shape[1]
        for cell in across(0, 2 * EXPONENTS):
            halves[cell] = 0
        meet()
        for block in blocks_of((rows + BLOCK_ROWS - 1) // BLOCK_ROWS):
            start, stop = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, rows)
            on_block(fit, setting, start, stop, own)
            for row in across(0, stop - start):
                exponent, amount = tally_entry(own[0, row] * weight_of(fit.weights, start + row))
                cuda.atomic.add(halves, exponent, np.int32(amount & 0xFFF))
                cuda.atomic.add(halves, EXPONENTS + exponent, np.int32(amount >> 12))
        meet()
        for cell in across(0, EXPONENTS):
            if halves[cell] | halves[EXPONENTS + cell]:
                cuda.atomic.add(tally, (0, cell), (np.int64(halves[EXPONENTS + cell]) << 12) + halves[cell])

    return device_kernel(threads=256, shared_bytes=8 * EXPONENTS)(named_after(on_block, evaluate))


@device_kernel(threads=256)
def gather_scores(scores: Array, rows: Array, out: Array) -> None:
    for position in threads_of(len(rows)):
        for output in range(len(scores)):
            out[output, position] = scores[output, rows[position]]


@inline
def _derivatives(fit: Fit, shard_starts: Array, of: tuple[int, float]) -> Any:
    """`of` is the output, and the flatness of its Hessians."""
    return Derivatives(fit.gradients[of[0]], fit.hessians[of[0]], fit.weights, shard_starts, of[1])


@device_kernel(threads=512)
def measure_largest(fit: Fit, shard_starts: Array, totals: Array, of: tuple[int, float]) -> None:
    find_largest(cuda.blockIdx.x, 0, _derivatives(fit, shard_starts, of), totals)


@device_kernel(threads=512)
def measure_sums(fit: Fit, shard_starts: Array, totals: Array, of: tuple[int, float]) -> None:
    sum_magnitudes(cuda.blockIdx.x, 0, _derivatives(fit, shard_starts, of), totals)


@device_kernel(threads=512)
def round_rows(
    fit: Fit,
    shard_starts: Array,
    totals: Array,
    words: Array,
    of: tuple[int, float],
    share: float,
    keys: tuple[int, int],
) -> None:
    """Fill the planes, and sum each over the sampled rows. The keys are for sampling and for rounding."""
    shard, how = cuda.blockIdx.x, choose_rounding(totals, words.shape[1], len(words), keys[1])
    round_shard(shard, 0, _derivatives(fit, shard_starts, of), how, words, totals)
    for plane in range(len(words)):
        own = 0
        for row in across(shard_starts[shard], shard_starts[shard + 1]):
            if share >= 1 or uniform(mix(keys[0], row)) < share:
                own += words[plane, row]
        totals[shard, plane] = total(own)


@device_kernel(threads=512)
def summarise(totals: Array, words: Array, summary: Array) -> None:
    planes, rows = words.shape
    how, out = choose_rounding(totals, rows, planes, 0), summary[0]
    out.gradient_scale = how.gradient_scale
    out.hessian_scale = how.hessian_scale
    out.dispersion = how.dispersion
    out.first, out.last = sum_of(totals, 0), sum_of(totals, planes - 1)
    out.is_too_coarse = is_too_coarse(totals, rows)
