"""Tries the real agents as Depute's workers and clients. `cargo xtask real-agents` starts it, in a network of its own.

Its arguments choose the cases whose names hold all of them.
"""
import fcntl
import socket
import struct
import sys
import time

import clients
import workers
from products import PRODUCTS


def raise_loopback():
    """Fails unless there is nothing else, so that no product can reach its maker or anyone's account."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this must run in a network namespace with nothing but loopback: use `cargo xtask real-agents`")
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def main():
    raise_loopback()
    cases = [(case, [product]) for case in workers.CASES + clients.CASES for product in PRODUCTS]
    cases += [(workers.race, PRODUCTS[:2]), (workers.race, PRODUCTS[2:])]
    failures = 0
    for case, products in cases:
        name = f"{' and '.join(product.name for product in products)}: {case.__name__.replace('_', ' ')}"
        if not all(word in name for word in sys.argv[1:]):
            continue
        start = time.monotonic()
        try:
            verdict, note = "ok", case(*products)
        except Exception as failure:
            verdict, note, failures = "FAILED", f"{type(failure).__name__}: {failure}", failures + 1
        print(f"{verdict:6} {name} ({time.monotonic() - start:.0f} s)" + (f": {note}" if note else ""), flush=True)
    sys.exit(failures > 0)


main()
