"""As much of Kubernetes's API as `kubectl get pods` and `kubectl exec` use. There is no container engine behind it.

api_server.py PODS.json serves on loopback, and prints its port. Each pod's `enter` is the command that leads into it.
"""

import base64
import hashlib
import json
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

PODS = json.loads(Path(sys.argv[1]).read_text())
WEBSOCKET_KEY = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
STDIN, STDOUT, STDERR, STATUS, CLOSE = 0, 1, 2, 3, 255
BINARY, GOODBYE = 2, 8
DISCOVERY = {
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": []},
    "/api/v1": {
        "kind": "APIResourceList",
        "groupVersion": "v1",
        "resources": [{"name": "pods", "singularName": "pod", "namespaced": True, "kind": "Pod", "verbs": ["list"]}],
    },
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path in DISCOVERY:
            return self.reply(DISCOVERY[url.path])
        query = parse_qs(url.query)
        namespace, _, *rest = url.path.removeprefix("/api/v1/namespaces/").split("/")
        pods = {pod["metadata"]["name"]: pod for pod in PODS if pod["metadata"]["namespace"] == namespace}
        if not rest:
            label, _, value = query["labelSelector"][0].partition("=")
            items = [pod for pod in pods.values() if pod["metadata"]["labels"].get(label) == value]
            return self.reply({"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": items})
        if len(rest) == 1:
            return self.reply(pods[rest[0]])
        return self.execute([*pods[rest[0]]["enter"][query["container"][0]], *query["command"]])

    def reply(self, document):
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def execute(self, command):
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_KEY).encode()).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.send_header("Sec-WebSocket-Protocol", "v5.channel.k8s.io")
        self.end_headers()
        self.close_connection, self.lock = True, threading.Lock()
        process = subprocess.Popen(command, bufsize=0, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE))
        feeder = threading.Thread(target=self.feed, args=(process.stdin,))
        errors = threading.Thread(target=self.relay, args=(process.stderr, STDERR))
        feeder.start(), errors.start()
        self.relay(process.stdout, STDOUT)
        errors.join()
        causes = [{"reason": "ExitCode", "message": str(process.wait())}]
        failure = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
        self.send(BINARY, bytes([STATUS]) + json.dumps(failure if process.wait() else {"status": "Success"}).encode())
        self.send(GOODBYE, struct.pack(">H", 1000))
        feeder.join()

    def relay(self, stream, channel):
        while data := stream.read(30_000):
            self.send(BINARY, bytes([channel]) + data)

    def send(self, kind, data):
        size = bytes([len(data)]) if len(data) < 126 else struct.pack(">BH", 126, len(data))
        with self.lock:
            self.wfile.write(bytes([0x80 | kind]) + size + data)

    def feed(self, stdin):
        with stdin:
            while head := self.rfile.read(2):
                size = head[1] & 127
                size = int.from_bytes(self.rfile.read(2), "big") if size == 126 else size
                mask = self.rfile.read(4)
                data = bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(size)))
                kind = head[0] & 15
                if kind == GOODBYE:
                    return
                if kind == BINARY and data[0] == CLOSE:
                    stdin.close()
                elif kind == BINARY and data[0] == STDIN:
                    stdin.write(data[1:])

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
