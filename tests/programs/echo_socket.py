"""A WebSocket over TLS: `serve PORT` echoes, and `call PORT` prints what comes back."""

import ssl
import sys

from websockets.sync.client import connect
from websockets.sync.server import serve

role, port = sys.argv[1:]
if role == "serve":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    echo = serve(lambda peer: [peer.send(it) for it in peer], "127.0.0.1", int(port), ssl=context)
    echo.serve_forever()
with connect(f"wss://127.0.0.1:{port}/live") as peer:
    for word in ("one", "two"):
        peer.send(word)
        print(peer.recv())
    print(dict(it[0] for it in peer.socket.getpeercert()["subject"])["commonName"])
