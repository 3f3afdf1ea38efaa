"""Opening FITS files so that any fault names the file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from astropy.io import fits

from torchborg.errors import InputError, existing_file, require


@contextmanager
def first_table(path: str | Path, role: str) -> Iterator[fits.BinTableHDU]:
    """The first table of a FITS file, which may be gzipped."""
    file = existing_file(path, role)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "File may have been truncated")
            with fits.open(file, memmap=False) as parts:
                table = next((p for p in parts if isinstance(p, fits.BinTableHDU | fits.TableHDU)), None)
                require(
                    table is not None,
                    f"{file} holds no FITS table, or is cut short; it cannot be the {role}.",
                )
                yield table
    except InputError:
        raise
    except Exception as error:  # astropy, gzip and healpy raise many kinds for a damaged file
        cause = str(error).split(". If this is really")[0]
        cause = "it is not a FITS file." if "No SIMPLE card" in cause else cause
        raise InputError(f"Cannot read {file} as a FITS {role}: {cause}") from error
