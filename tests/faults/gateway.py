"""A proxy in front of the tests' own S3, which answers some requests as a troubled one does."""

import http.client
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def error(status, code):
    return lambda handler: handler.answer(
        status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
    )


def page(body):
    """A 200 that is not from S3."""
    return lambda handler: handler.answer(200, body)


def hang_up(handler):
    handler.close_connection = True
    handler.connection.shutdown(socket.SHUT_RDWR)


def cut_short(handler):
    """Half of the true answer, under a length that fits it."""
    status, body, _ = handler.ask_s3()
    handler.answer(status, body[: len(body) // 2])


def obey_and_fail(handler):
    handler.ask_s3()
    error(500, "InternalError")(handler)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault := self.server.fault_for(self.command):
            fault(self)
        else:
            self.answer(*self.ask_s3())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def ask_s3(self):
        """The Host header stays, since the signature covers it."""
        connection = http.client.HTTPConnection(self.server.behind)
        try:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            reply = connection.getresponse()
            return reply.status, reply.read(), reply.getheaders()
        finally:
            connection.close()

    def answer(self, status, body, headers=()):
        self.send_response_only(status)
        headers = {name: value for name, value in headers if name != "Transfer-Encoding"}
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


class Gateway(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, s3_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.url = urlsplit(s3_url).netloc, f"http://127.0.0.1:{self.server_port}"
        self.methods, self.struck = [], 0
        """Of every request; and how many met the fault."""
        self._lock = threading.Lock()
        self.mend()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def fail(self, fault, method=None, *, after=0, times=float("inf")):
        """Let ``after`` requests of the method through, and give the next ``times`` to ``fault``."""
        with self._lock:
            self._fault, self._method, self._after, self._times, self.struck = fault, method, after, times, 0

    def mend(self):
        self.fail(None, times=0)

    def fault_for(self, method):
        with self._lock:
            self.methods.append(method)
            if self._method not in (None, method) or self.struck >= self._times:
                return None
            self._after -= 1
            self.struck += self._after < 0
            return self._fault if self._after < 0 else None
