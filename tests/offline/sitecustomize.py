"""Hooks for the tests' Label Studio: block and log any connection to another machine, and hash passwords quickly."""

import hashlib
import sys

_pbkdf2_hmac = hashlib.pbkdf2_hmac
hashlib.pbkdf2_hmac = lambda name, password, salt, _iterations, dklen=None: _pbkdf2_hmac(name, password, salt, 1, dklen)


def reject_outbound_calls(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "localhost", "::1"):
        print(f"OUTBOUND CALL to {host}", file=sys.stderr, flush=True)
        raise OSError("The tests allow no outbound calls.")


sys.addaudithook(reject_outbound_calls)
