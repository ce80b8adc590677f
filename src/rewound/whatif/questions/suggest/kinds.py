"""The kinds of request that may need limits of their own: assets, logins and pages."""

from dataclasses import dataclass, field

import polars as pl

from rewound.traffic.columns import Catalog
from rewound.traffic.formats.layout import Column
from rewound.traffic.identities import column_for
from rewound.traffic.names import plain
from rewound.traffic.options import Computed
from rewound.traffic.series import text_of

# Both are written so that Polars and nginx read them alike, whatever the case.
ASSET = r"^[^?]*[.](css|m?js|map|png|jpe?g|gif|webp|avif|svg|ico|xbm|woff2?|ttf|otf|eot|mp4|webm)([?]|$)"
LOGIN = r"^[^?]*/([a-z]+[_-])?(log[_-]?[io]n|sign[_-]?in|sessions?|token|auth|authenticate|xmlrpc)([./?]|$)"


@dataclass(frozen=True)
class Kinds(Computed):
    """Its key is "assets", "logins", or for any other request "other". Pages are all but the assets."""

    # The path's and the method's, for each layout.
    columns: list[tuple[str | None, str | None]] = field(default_factory=list, compare=False)
    has_costs: list[bool] = field(default_factory=list, compare=False)

    def bind(self, catalog: Catalog, keys: list[tuple[str, ...]]) -> str:
        path, method = column_for("path", catalog), column_for("method", catalog)
        self.columns.append((path, method))
        self.has_costs.append("cost" in map(plain, catalog.columns))
        if path is None:
            catalog.made["\0kind"] = Column(keys[0], _unknown, of_columns=True)
        else:
            catalog.made["\0kind"] = Column((path, method) if method else (path,), _kind, of_columns=True)
        return "\0kind"

    @property
    def has_methods(self) -> bool:
        return all(method for _, method in self.columns)

    def conditions(self) -> dict[str, str]:
        """Each kind's `where`. There are none unless all files name the path alike."""
        (path, method), *others = set(self.columns)
        if others or path is None:
            return {}
        path, posted = _quoted(path), f"{_quoted(method)} = 'POST' AND " if method else ""
        return {
            "pages": f"coalesce({path}, '') !~* '{ASSET}'",
            "assets": f"{path} ~* '{ASSET}'",
            "logins": f"{posted}{path} ~* '{LOGIN}' AND {path} !~* '{ASSET}'",
        }


def _quoted(column: str) -> str:
    return column if column.isidentifier() else f"`{column}`"


def _unknown(key: pl.Series, *_: pl.Series) -> pl.Series:
    return pl.repeat("other", len(key), eager=True)


def _kind(paths: pl.Series, methods: pl.Series | None = None) -> pl.Series:
    paths = text_of(paths)
    is_asset = paths.str.contains(f"(?i){ASSET}").fill_null(False)
    may_log_in = (
        ~is_asset if methods is None else ~is_asset & text_of(methods).eq_missing("POST")
    ).arg_true()
    logins = may_log_in.filter(paths.gather(may_log_in).str.contains(f"(?i){LOGIN}").fill_null(False))
    return pl.Series(["other", "assets", "logins"]).gather(is_asset.cast(pl.UInt32).scatter(logins, 2))
