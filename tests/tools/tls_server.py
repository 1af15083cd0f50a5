#!/usr/bin/env python3
"""The scripted model over TLS. Usage: tls_server.py PEM. It prints its port."""
import ssl
import sys
from http.server import ThreadingHTTPServer

from model_server import Handler

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1])
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
