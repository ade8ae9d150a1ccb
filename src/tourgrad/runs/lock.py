"""A lock on a directory that a killed holder never keeps, on any file system."""

import errno
import logging
from pathlib import Path

import filelock

_log = logging.getLogger(__name__)

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LEASE_SECONDS = 30


def lock(directory: Path, wait: bool = False) -> filelock.BaseFileLock:
    """Hold `directory` until the lock is released or this process ends, however it ends."""
    held: filelock.BaseFileLock = filelock.FileLock(directory / ".lock", fallback_to_soft=False)
    try:
        try:
            held.acquire(blocking=wait)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            # As on some Lustre and NFS mounts. Another node takes over once the renewals stop.
            held = filelock.SoftFileLease(directory / ".lease", lease_duration=_LEASE_SECONDS)
            if Path(held.lock_file).exists():
                _log.info(f"Waiting up to {_LEASE_SECONDS} s for the last holder of {directory}.")
            held.acquire(timeout=-1 if wait else 1.5 * _LEASE_SECONDS)
    except filelock.Timeout:
        raise ValueError(f"another job is writing to {directory}") from None
    return held
