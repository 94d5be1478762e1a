"""Parquet files."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from symplant.logs.formats import Format
from symplant.logs.roles import Roles
from symplant.logs.table import Batch, Table


def tables(path: Path, roles: Roles | None) -> Iterator[Table]:
    import pyarrow as pa
    import pyarrow.parquet

    from symplant.logs import arrow

    with pa.parquet.ParquetFile(path) as file:
        names = [field.name for field in file.schema_arrow if not pa.types.is_nested(field.type)]

        def batches(wanted: Sequence[int], verbatim: Collection[int]) -> Iterator[Batch]:
            start = 0
            for batch in file.iter_batches(columns=list({names[index] for index in wanted})):
                yield Batch(
                    [arrow.to_column(batch[names[index]]) for index in wanted], range(start, start + len(batch))
                )
                start += len(batch)

        yield Table(str(path), names, batches, decimal_mark=".")


FORMAT = Format("a Parquet file", (".parquet", ".pq"), tables)
