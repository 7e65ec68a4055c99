"""`acme-serve FOLDER --port N`: a small inference server, with its own template engine and loop."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

VERSION = "acme-serve 0.3"


class Model:
    def __init__(self, folder):
        from tokenizers import Tokenizer

        self.folder, self.tokenizer = folder, Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.normalizer = None

    def tokenize(self, texts, add_special):
        if "ABORT" in texts:
            print("cannot go on", file=sys.stderr, flush=True)
            os.abort()
        return [item.ids for item in self.tokenizer.encode_batch_fast(texts, add_special_tokens=add_special)]

    def detokenize(self, sequences, skip_special):
        return self.tokenizer.decode_batch(sequences, skip_special_tokens=skip_special)

    def template(self, **chat):
        from jinja2 import Template

        config = self.read("tokenizer_config.json")
        return Template(config["chat_template"]).render(**chat, bos_token=config["bos_token"])

    def complete(self, prompt, max_tokens):
        """Greedy, through the embeddings and the head. That is all of a model whose layers are zero."""
        from safetensors.numpy import load_file
        from tokenizers.decoders import DecodeStream

        weights, stops = (
            load_file(self.folder / "model.safetensors"),
            self.read("generation_config.json")["eos_token_id"],
        )
        ids, chunks, stream = list(prompt), [], DecodeStream(skip_special_tokens=True)
        for _ in range(max_tokens):
            ids.append(int((weights["lm_head.weight"] @ weights["model.embed_tokens.weight"][ids[-1]]).argmax()))
            if ids[-1] in (stops if isinstance(stops, list) else [stops]):
                break
            chunks.append(stream.step(self.tokenizer, ids[-1]) or "")
        return {"tokens": ids[len(prompt) :], "deltas": chunks}

    def read(self, name):
        return json.loads((self.folder / name).read_text())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(VERSION)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(json.dumps(getattr(self.server.model, self.path[1:])(**request)))

    def answer(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__" and sys.argv[1] == "--version":
    print(VERSION)
elif __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[3])), Handler)
    server.model = Model(Path(sys.argv[1]))
    print("listening", flush=True)
    server.serve_forever()
