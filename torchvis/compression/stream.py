"""Symbols to bytes and back, through constriction's range coder."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._utils.dependencies import import_dependency
from .container import create_invalid_error
from .tables import PRECISION, Tables

CHECKSUM_BIT_COUNT = 20


class EntropyModels:
    """The tables in the range coder's form. Creating them is what requires constriction."""

    def __init__(self, tables: Tables) -> None:
        self.library = import_dependency("constriction", "coding a file").stream
        # A "perfect" model keeps probabilities that are already multiples of 2 ** -PRECISION.
        probabilities = tables.counts.cpu().numpy() / 2**PRECISION
        self.token_models = [self.library.model.Categorical(p, perfect=True) for p in probabilities]
        self.remainder_model = self.library.model.Uniform()
        self.checksum_model = self.library.model.Uniform(2**CHECKSUM_BIT_COUNT)
        self.token_starts, self.remainder_counts, self.tokens = (
            buffer.int().cpu().numpy()
            for buffer in (tables.token_starts, tables.remainder_counts, tables.tokens)
        )

    def group_by_table(self, table_index: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
        """Yields each table's model and its symbols' indices, for one call of the coder each."""
        order, start = table_index.argsort(kind="stable"), 0
        for model, count in zip(self.token_models, np.bincount(table_index).tolist()):
            if count:
                yield model, order[start : (start := start + count)]


class SymbolWriter:
    """Range-codes the passes of one image, in order."""

    def __init__(self, models: EntropyModels) -> None:
        self.models, self.coder, self.checksum = models, models.library.queue.RangeEncoder(), 0

    def write_pass(self, symbols: np.ndarray, table_index: np.ndarray) -> None:
        """Appends flat ``int32`` symbols, given their flat ``uint8`` table indices."""
        self.checksum = _update_checksum(self.checksum, symbols)
        tokens = self.models.tokens.take(np.abs(symbols))
        for model, indices in self.models.group_by_table(table_index):
            self.coder.encode(tokens.take(indices), model)
        nonzero = np.flatnonzero(symbols != 0)
        symbols, tokens = symbols[nonzero], tokens[nonzero]
        remainders = 2 * (np.abs(symbols) - self.models.token_starts[tokens]) + (symbols < 0)
        counts = self.models.remainder_counts[tokens]
        self.coder.encode(remainders, self.models.remainder_model, counts)

    def write_checksum(self) -> None:
        """Ends a tile with a checksum of all symbols so far."""
        self.coder.encode(self.checksum % 2**CHECKSUM_BIT_COUNT, self.models.checksum_model)

    def get_payload(self) -> bytes:
        """Returns the coded words."""
        return self.coder.get_compressed().astype("<u4").tobytes()


class SymbolReader:
    """Decodes the payload of a :class:`SymbolWriter`."""

    def __init__(self, models: EntropyModels, payload: bytes) -> None:
        words = np.frombuffer(payload, "<u4").astype(np.uint32)
        self.models, self.coder, self.checksum = models, models.library.queue.RangeDecoder(words), 0

    def read_pass(self, table_index: np.ndarray) -> np.ndarray:
        """Returns the ``int32`` symbols of a pass, given their flat ``uint8`` table indices."""
        symbols = np.empty(len(table_index), np.int32)
        for model, indices in self.models.group_by_table(table_index):
            symbols[indices] = self._decode_symbols(model, len(indices))
        nonzero = np.flatnonzero(symbols != 0)
        tokens = symbols[nonzero]
        remainders = self._decode_symbols(
            self.models.remainder_model, self.models.remainder_counts[tokens]
        )
        offsets, is_negative = np.divmod(remainders, 2)
        symbols[nonzero] = (self.models.token_starts[tokens] + offsets) * (1 - 2 * is_negative)
        self.checksum = _update_checksum(self.checksum, symbols)
        return symbols

    def verify_checksum(self) -> None:
        """Raises an error unless the symbols so far are those that were written."""
        if (
            self._decode_symbols(self.models.checksum_model)
            != self.checksum % 2**CHECKSUM_BIT_COUNT
        ):
            raise create_invalid_error()

    def _decode_symbols(self, *arguments: object) -> np.ndarray:
        try:
            return self.coder.decode(*arguments)
        except AssertionError:  # How constriction reports words that no encoder writes.
            raise create_invalid_error() from None


def _update_checksum(checksum: int, symbols: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(symbols, "<i4").data, checksum)
