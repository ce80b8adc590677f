"""The interface of a site, which stores partitions and runs tasks on them: a disk or a cluster."""

import io
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import polars as pl

T = TypeVar("T")
Stored: TypeAlias = Any  # a site's handle on a list of parts
Parts: TypeAlias = Iterable[tuple[int, Any]]  # each with the number of the partition that it is meant for
Memo: TypeAlias = dict[str, Any]
Work: TypeAlias = Callable[..., tuple[T, Parts]]


@dataclass(frozen=True)
class Task:
    """The call `work(memo, argument, *inputs)`, where each input has become an iterator over its parts."""

    argument: Any = None
    inputs: Sequence[Stored] = ()
    continues: bool = False  # its memo is as the task before it left it, and not empty


class Site(ABC):
    lanes: int  # how many tasks run at once

    @abstractmethod
    def run(self, work: Work[T], tasks: Sequence[Task]) -> Iterator[tuple[T, Stored]]:
        """Each task's answer, in order, and its parts, which stay at the site."""

    @abstractmethod
    def shuffle(self, stored: Sequence[Stored], count: int) -> list[Stored]:
        """For each of `count` partitions, the parts meant for it, in the order of `stored`."""

    @abstractmethod
    def scratch(self) -> AbstractContextManager["Site"]:
        """The same site, for parts that are not needed after the block."""

    def keep(self, work: Work[Any], tasks: Sequence[Task]) -> list[Stored]:
        return [stored for _, stored in self.run(work, tasks)]


def pack(part: object) -> list[memoryview]:
    """A pickle, and after it the columns that it refers to, which are not copied."""
    stream, columns = io.BytesIO(), list[pickle.PickleBuffer]()
    _Packer(stream, 5, buffer_callback=columns.append).dump(part)
    return [memoryview(stream.getvalue()), *(column.raw() for column in columns)]


def unpack(buffers: Sequence[bytes]) -> Any:
    return pickle.loads(buffers[0], buffers=buffers[1:])


class _Packer(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Arrow's older layout of strings is smaller than Polars' own, and far quicker to write."""
        if isinstance(value, pl.Series):
            return pl.DataFrame.to_series, (value.to_frame(),)
        if isinstance(value, pl.DataFrame):
            written = value.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
            return _frame, (pickle.PickleBuffer(written.getvalue()),)
        return NotImplemented


def _frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)
