"""POST a JSON list of vectors, and get the pair with the highest cosine similarity."""

import getpass
import json
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch


def nearest_pair(vectors):
    unit = torch.nn.functional.normalize(torch.tensor(vectors, dtype=torch.float32, device="cuda"))
    similarity = (unit @ unit.T).fill_diagonal_(-2)
    pair = sorted(divmod(int(similarity.argmax()), len(vectors)))
    return {"pair": pair, "device": str(similarity.device), "user": getpass.getuser()}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            vectors = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = json.dumps(nearest_pair(vectors)).encode()
        except (ValueError, TypeError, IndexError):
            self.send_error(400, "Send a JSON list of vectors of one length")
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(answer)


def main():
    print(f"Serving on port 8000 with {torch.cuda.get_device_name()}", flush=True)
    HTTPServer(("", 8000), Handler).serve_forever()
