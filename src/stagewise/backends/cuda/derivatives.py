"""Evaluating a loss, and quantizing its gradients and Hessians. The arithmetic is the CPU's own functions."""

import functools

import numpy as np
from numba import types

from stagewise.backends.base import Gradients
from stagewise.backends.cuda.block import block_range, block_sum, blocks_of, threads_of
from stagewise.backends.cuda.dialect import cuda
from stagewise.backends.cuda.launch import Kernel, Launch, device_kernel, resident_blocks
from stagewise.backends.cuda.memory import empty, fetch, overwrite, to_device
from stagewise.backends.cuda.partition import RANGE_FIELDS, list_every_row, list_sampled_rows
from stagewise.losses.evaluation import BLOCK_ROWS, Evaluation, FormulaArguments, GradientBuffers, row_weight
from stagewise.runtime.hashing import splitmix, uniform
from stagewise.runtime.jit import Array, named_after
from stagewise.runtime.sums import EXPONENTS, tally_entry
from stagewise.tree.quantization import (
    FIELDS,
    Derivatives,
    Quantization,
    choose_rounding,
    find_largest,
    is_too_coarse,
    round_shard,
    sum_magnitudes,
    sum_of,
)

MAX_ROWS_PER_BLOCK = 2**18  # so that sums of half mantissas fit 32 bits
_SCALES = [(name, np.float64) for name in ("gradient_scale", "hessian_scale", "dispersion")]
_SUMMARY = np.dtype(_SCALES + [(name, np.int64) for name in ("first", "last", "is_too_coarse")])


@functools.cache
def evaluator(evaluation: Evaluation) -> Kernel:
    on_block = evaluation.on_block

    def evaluate(buffers: GradientBuffers, spaces: Array, tally: Array, arguments: FormulaArguments) -> None:
        # Shared memory adds 32 bits at a time, so each mantissa is tallied in two halves.
        halves = cuda.shared.array(0, types.int32)
        scratch = spaces[cuda.blockIdx.x]
        rows = buffers.raw_scores.shape[1]
        for cell in block_range(0, 2 * EXPONENTS):
            halves[cell] = 0
        cuda.syncthreads()
        for block in blocks_of((rows + BLOCK_ROWS - 1) // BLOCK_ROWS):
            start = block * BLOCK_ROWS
            stop = min((block + 1) * BLOCK_ROWS, rows)
            on_block(buffers, arguments, start, stop, scratch)
            for row in block_range(0, stop - start):
                exponent, amount = tally_entry(scratch[0, row] * row_weight(buffers.weights, start + row))
                cuda.atomic.add(halves, exponent, np.int32(amount & 0xFFF))
                cuda.atomic.add(halves, EXPONENTS + exponent, np.int32(amount >> 12))
        cuda.syncthreads()
        for cell in block_range(0, EXPONENTS):
            if halves[cell] | halves[EXPONENTS + cell]:
                cuda.atomic.add(tally, (0, cell), (np.int64(halves[EXPONENTS + cell]) << 12) + halves[cell])

    return device_kernel(threads=256, shared_bytes=8 * EXPONENTS)(named_after(on_block, evaluate))


@device_kernel(threads=256)
def gather_scores(scores: Array, rows: Array, out: Array) -> None:
    for position in threads_of(len(rows)):
        for output in range(len(scores)):
            out[output, position] = scores[output, rows[position]]


class Quantizer:
    """The passes of `tree/quantization.py`, with a block for each shard. It also samples the root's rows."""

    def __init__(self, buffers: GradientBuffers) -> None:
        self._buffers = buffers
        self._n_rows = n_rows = buffers.raw_scores.shape[1]
        self.row_orders = empty((2, n_rows), np.uint32)
        self.root_range = empty(RANGE_FIELDS, np.int64)  # the sampled rows are its left ones
        self.packed_gradients = functools.cache(lambda words: empty((words, n_rows), np.int64))
        shards = min(resident_blocks(_round), -(-n_rows // _round.threads))
        self._shard_starts = to_device(np.arange(shards + 1) * n_rows // shards)
        self._totals = empty((shards, FIELDS), np.int64)
        self._summary = empty(1, _SUMMARY)
        self._list_every_row = list_every_row.over(n_rows, self.row_orders)
        self._list_sampled_rows = list_sampled_rows.over(n_rows, self.row_orders, self.root_range)
        self._launches: dict[tuple[int, float, int, int], dict[Kernel, Launch]] = {}

    def quantize(self, gradients: Gradients, hessian_floor: float, words_per_bin: int) -> Quantization:
        key = (gradients.output, hessian_floor, words_per_bin, gradients.count_mask)
        launches = self._launches[key] = self._launches.get(key) or self._bind(*key)
        subsample = float(gradients.subsample)
        overwrite(self.root_range, np.array([0, self._n_rows, 0, 0 if subsample < 1 else self._n_rows, 0]))
        if subsample < 1:
            self._list_sampled_rows(subsample, gradients.sampling_seed)
        else:
            self._list_every_row()
        launches[_find_largest]()
        launches[_sum_magnitudes]()
        launches[_round](gradients.rounding_seed, subsample, gradients.sampling_seed)
        launches[_summarise]()
        *scales, first, last, is_too_coarse = fetch(self._summary)[0].tolist()
        return Quantization.of(scales, words_per_bin, first, last, bool(is_too_coarse))

    def _bind(
        self, output: int, hessian_floor: float, words_per_bin: int, count_mask: int
    ) -> dict[Kernel, Launch]:
        buffers = self._buffers
        totals = self._totals
        packed = self.packed_gradients(words_per_bin)
        gradients = buffers.gradients[output]
        hessians = buffers.hessians[output]
        derivatives = Derivatives(
            gradients, hessians, buffers.weights, self._shard_starts, hessian_floor, count_mask
        )
        return {
            _find_largest: _find_largest.on(len(totals), derivatives, totals),
            _sum_magnitudes: _sum_magnitudes.on(len(totals), derivatives, totals),
            _round: _round.on(len(totals), derivatives, totals, packed),
            _summarise: _summarise.on(1, totals, packed, self._summary),
        }


@device_kernel(threads=512)
def _find_largest(derivatives: Derivatives, totals: Array) -> None:
    find_largest(cuda.blockIdx.x, 0, derivatives, totals)


@device_kernel(threads=512)
def _sum_magnitudes(derivatives: Derivatives, totals: Array) -> None:
    sum_magnitudes(cuda.blockIdx.x, 0, derivatives, totals)


@device_kernel(threads=512)
def _round(
    derivatives: Derivatives, totals: Array, packed: Array, seed: int, subsample: float, sampling_seed: int
) -> None:
    """Fill `packed`, [word, row], and sum each word over the sampled rows."""
    shard = cuda.blockIdx.x
    rounding = choose_rounding(totals, packed.shape[1], len(packed), seed)
    round_shard(shard, 0, derivatives, rounding, packed, totals)
    for word in range(len(packed)):
        subtotal = 0
        for row in block_range(derivatives.shard_starts[shard], derivatives.shard_starts[shard + 1]):
            if subsample >= 1 or uniform(splitmix(sampling_seed, row)) < subsample:
                subtotal += packed[word, row]
        totals[shard, word] = block_sum(subtotal)


@device_kernel(threads=512)
def _summarise(totals: Array, packed: Array, summaries: Array) -> None:
    words_per_bin, n_rows = packed.shape
    rounding = choose_rounding(totals, n_rows, words_per_bin, 0)
    summary = summaries[0]
    summary.gradient_scale = rounding.gradient_scale
    summary.hessian_scale = rounding.hessian_scale
    summary.dispersion = rounding.dispersion
    summary.first = sum_of(totals, 0)
    summary.last = sum_of(totals, words_per_bin - 1)
    summary.is_too_coarse = is_too_coarse(totals, n_rows)
