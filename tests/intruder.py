"""Offers one message to a test federation's site, and prints gRPC's code for the answer.

It is a program of its own, since gRPC's threads would not follow a caller onto a test host.
"""

import sys
import time
from pathlib import Path

import grpc

from hedgerow.deploy.site import Site
from hedgerow.gossip.peers.courier import dial
from hedgerow.gossip.peers.transport import HEADER, METHOD, SERVICE, Credentials, Neighbour

if __name__ == "__main__":
    caller, target = (Site(Path(folder)) for folder in sys.argv[1:3])
    address, name, size = sys.argv[3:]
    credentials = Credentials(target.authority, caller.certificate, caller.peer_key)
    with dial(Neighbour(address=address, peer_name=name), credentials, 60) as channel:
        offer = channel.unary_unary(f"/{SERVICE}/{METHOD}").future
        for _ in range(60):  # between two legs nobody listens
            call = offer(HEADER.pack(b"an old attempt", 1) + bytes(int(size)), timeout=60)
            if call.code() != grpc.StatusCode.UNAVAILABLE or "refused" not in call.details():
                break
            time.sleep(1)
        print(call.code().name)
