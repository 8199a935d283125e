"""A proxy with a login, which is the only way to one server, whatever host is asked for."""

import base64
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

LOGIN = "kim:made-up"


class CompanyProxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.port = port
        self.url = f"http://{LOGIN}@127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseRequestHandler):
    server: CompanyProxy

    def handle(self) -> None:
        head = b""
        while b"\r\n\r\n" not in head and (piece := self.request.recv(65536)):
            head += piece
        if base64.b64encode(LOGIN.encode()) not in head:
            challenge = b"Proxy-Authenticate: Basic\r\nConnection: close\r\nContent-Length: 0"
            return self.request.sendall(b"HTTP/1.1 407 Login\r\n" + challenge + b"\r\n\r\n")
        with socket.create_connection(("127.0.0.1", self.server.port)) as server:
            if head.startswith(b"CONNECT"):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(head)
            threading.Thread(target=copy, args=[self.request, server], daemon=True).start()
            copy(server, self.request)


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while piece := source.recv(65536):
            target.sendall(piece)
        target.shutdown(socket.SHUT_WR)
