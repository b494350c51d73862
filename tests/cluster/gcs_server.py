"""A stand-in for the part of Google Cloud Storage's JSON API that Arrow calls. It also serves
S3's reads.

python -m tests.cluster.gcs_server PORT [DELAY]. As in the real store, there are objects but no
folders. Each request takes DELAY seconds, and /sent gives the bytes that have been sent.
"""

import json
import re
import sys
import time
import uuid
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit

OBJECTS, UPLOADS, GENERATIONS = {}, {}, count(1)
DELAY, SENT = float([*sys.argv, 0][2]), []


def store(name, content):
    now, number = datetime.now(UTC).isoformat(), str(next(GENERATIONS))
    facts = {"bucket": "bucket", "name": name, "size": str(len(content)), "generation": number}
    OBJECTS[name] = content, facts | {"updated": now, "timeCreated": now}
    return OBJECTS[name][1]


def listing(prefix="", delimiter="", **_):
    found = [
        (name, facts) for name, (_, facts) in sorted(OBJECTS.items()) if name.startswith(prefix)
    ]
    rests = {name: name.removeprefix(prefix) for name, _ in found}
    deeper = {name for name, rest in rests.items() if delimiter and delimiter in rest}
    folders = {prefix + rests[name].partition(delimiter)[0] + delimiter for name in deeper}
    return {"items": [f for name, f in found if name not in deeper], "prefixes": sorted(folders)}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)
        SENT.append(len(body))

    def serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query, parts = dict(parse_qsl(url.query)), [unquote(p) for p in url.path.split("/")[1:]]
        time.sleep(DELAY)
        match self.command, parts:
            case "GET", ["sent"]:
                self.answer(200, sum(SENT))
            case "POST", ["upload", *_]:
                name = query.get("name") or json.loads(body)["name"]
                UPLOADS[key := uuid.uuid4().hex] = name, bytearray()
                self.answer(200, Location=f"http://{self.headers['Host']}/uploads/{key}")
            case "PUT", ["uploads", key]:
                self.upload(key, body)
            case "GET", [_, _, "b", bucket]:
                self.answer(200, {"name": bucket})
            case "GET", [_, _, "b", _, "o"]:
                self.answer(200, listing(**query))
            case _, [_, _, "b", _, "o", name, *rest] if name in OBJECTS:
                self.serve_object(name, rest, query)
            case "HEAD" | "GET", ["bucket", *names] if (name := "/".join(names)) in OBJECTS:
                self.serve_as_s3(OBJECTS[name][0])
            case _:
                self.answer(404, {"error": {"code": 404, "message": "No such object"}})

    def upload(self, key, body):
        name, content = UPLOADS[key]
        content += body
        if self.headers["Content-Range"].endswith("*"):
            self.answer(308, Range=f"bytes=0-{len(content) - 1}")
        else:
            self.answer(200, store(name, bytes(UPLOADS.pop(key)[1])))

    def serve_object(self, name, rest, query):
        content, facts = OBJECTS[name]
        if self.command == "DELETE":
            del OBJECTS[name]
            self.answer(204)
        elif rest:
            copy, size = store(rest[-1], content), facts["size"]
            done = {"done": True, "resource": copy, "objectSize": size, "totalBytesRewritten": size}
            self.answer(200, done if rest[0] == "rewriteTo" else copy)
        elif query.get("alt") == "media":
            first, last = re.findall(r"(\d+)-(\d*)", self.headers.get("Range", "0-"))[0]
            part = content[int(first) : int(last or len(content)) + 1]
            self.answer(200, part, x_goog_generation=facts["generation"])
        else:
            self.answer(200, facts)

    def serve_as_s3(self, content):
        if self.command == "HEAD":
            return self.answer(200, Content_Length=len(content))
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        span = f"bytes {first}-{last}/{len(content)}"
        return self.answer(206, content[first : last + 1], Content_Range=span)

    def log_message(self, *_):
        pass

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
