"""Mock HTTP servers and proxies on loopback."""

import http.client
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def _run_server(server):
    with server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def serve_handler(handler):
    """Serve HTTP with the request handler class `handler`, and yield the server's URL."""
    with _run_server(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as port:
        yield f"http://127.0.0.1:{port}"


def serve_function(respond):
    """Serve HTTP with `respond(request)`, which can read `request.body` and returns `(status, headers, body)`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle_request(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = respond(self)
            self.send_response_only(status)
            if "content-length" not in map(str.lower, headers):
                self.send_header("Content-Length", str(len(body)))
            for name, value in headers.items():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    return serve_handler(Handler)


def forward_request(request, address):
    """Send `request` to `address` (HOST:PORT), and return the response as `(status, headers, body)`."""
    connection = http.client.HTTPConnection(address)
    headers = {name: value for name, value in request.headers.items() if name != "Expect"}
    connection.request(request.command, request.path, request.body, headers)
    response = connection.getresponse()
    return response.status, dict(response.getheaders()), response.read()


@contextmanager
def serve_proxy(port, trigger):
    """Run a TCP proxy to `port` that stops forwarding on all connections once it receives the bytes `trigger`.

    Yields the proxy's `port`, and the event `silenced`, which is set when forwarding stops.
    """
    silenced = threading.Event()

    def copy_socket_bytes(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if trigger in data:
                    silenced.set()
                if not silenced.is_set():
                    target.sendall(data)
            if not silenced.is_set():
                target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                threading.Thread(target=copy_socket_bytes, args=(upstream, self.request), daemon=True).start()
                copy_socket_bytes(self.request, upstream)
                with suppress(OSError):
                    upstream.shutdown(socket.SHUT_RDWR)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    with _run_server(server) as proxy_port:
        yield SimpleNamespace(port=proxy_port, silenced=silenced)
