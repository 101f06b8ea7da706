"""Refuses what a client-only build of the package leaves out."""

from fedagg import _native


def require_full_package(feature: str) -> None:
    if _native.CLIENT_ONLY:
        raise NotImplementedError(
            f"{feature} needs the full fedagg package, and this is the client-only package: "
            "it has start_client, but no server and no aggregation rules"
        )
