"""POST a JSON list of sentences, and get the two that are closest in meaning."""

import getpass
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "/models/minilm"  # `models` in imagesmith.yaml puts it there
MOST_SENTENCES = 256


class Server(HTTPServer):
    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModel.from_pretrained(MODEL).to("cuda").eval()
        super().__init__(("", 8000), Handler)

    @torch.inference_mode()
    def nearest_pair(self, sentences):
        tokens = self.tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
        tokens = tokens.to(self.model.device)
        words = self.model(**tokens).last_hidden_state * tokens.attention_mask.unsqueeze(-1)
        unit = torch.nn.functional.normalize(words.sum(dim=1))
        similarity = (unit @ unit.T).fill_diagonal_(-2)
        return {
            "pair": sorted(divmod(int(similarity.argmax()), len(sentences))),
            "device": str(similarity.device),
            "user": getpass.getuser(),
            "version": version("similar"),
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            sentences = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        except (ValueError, TypeError):
            sentences = None
        is_list = isinstance(sentences, list) and 2 <= len(sentences) <= MOST_SENTENCES
        if not is_list or not all(isinstance(text, str) for text in sentences):
            self.send_error(400, f"Send a JSON list of 2 to {MOST_SENTENCES} sentences")
            return
        answer = json.dumps(self.server.nearest_pair(sentences)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(answer)


def main():
    server = Server()
    print(f"Serving on port 8000 with {torch.cuda.get_device_name()}", flush=True)
    server.serve_forever()
