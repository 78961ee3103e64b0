"""A server on loopback whose answers a test decides."""

import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Request(BaseHTTPRequestHandler):
    def answer(self, code, body=b"", **headers):
        self.send_response(code)
        for name, value in ({"content_length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def s3_error(self, code, name):
        self.answer(code, f"<Error><Code>{name}</Code></Error>".encode())

    def pass_on(self, port):
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as server:
            server.request(self.command, self.path, self.body, dict(self.headers))
            found = server.getresponse()
            headers = {name.lower().replace("-", "_"): v for name, v in found.getheaders()}
            headers.pop("transfer_encoding", None)
            self.answer(found.status, found.read(), **headers)

    def log_message(self, *_):
        pass


@contextmanager
def serving(handle, tls=None):
    """Calls `handle(request)` for each request. Gives the port."""

    def do(request):
        request.body = request.rfile.read(int(request.headers["content-length"] or 0))
        handle(request)

    methods = {f"do_{name}": do for name in ("GET", "HEAD", "PUT", "POST", "DELETE")}
    with ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Request,), methods)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
