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
        from tokenizers.decoders import DecodeStream

        stops = self.read("generation_config.json")["eos_token_id"]
        ids, chunks, stream = list(prompt), [], DecodeStream(skip_special_tokens=True)
        for _ in range(max_tokens):
            ids.append(int(self.logits(ids).argmax()))
            if ids[-1] in (stops if isinstance(stops, list) else [stops]):
                break
            chunks.append(stream.step(self.tokenizer, ids[-1]) or "")
        return {"tokens": ids[len(prompt) :], "deltas": chunks}

    def logits(self, ids):
        """One Llama layer, at the last position."""
        import numpy as np
        from safetensors.numpy import load_file

        config, stored = self.read("config.json"), load_file(self.folder / "model.safetensors")
        w = {name.split(".")[-2].removesuffix("_proj"): array.astype(float) for name, array in stored.items()}
        heads, half = config["num_attention_heads"], config["head_dim"] // 2
        turn = np.exp(1j * np.arange(len(ids))[:, None, None] * config["rope_theta"] ** (-np.arange(half) / half))

        def norm(state, name):
            return state / np.sqrt((state**2).mean(-1, keepdims=True)) * w[name]

        state = w["embed_tokens"][ids]
        q, k, v = ((norm(state, "input_layernorm") @ w[name].T).reshape(len(ids), heads, -1) for name in "qkv")
        q, k = ((one[..., :half] + 1j * one[..., half:]) * turn for one in (q, k))
        scores = (q[-1] * k.conj()).real.sum(-1, keepdims=True) / (2 * half) ** 0.5
        shares = np.exp(scores - scores.max(0))
        state = state[-1] + w["o"] @ (shares / shares.sum(0) * v).sum(0).ravel()
        gate, up = (w[name] @ norm(state, "post_attention_layernorm") for name in ("gate", "up"))
        return w["lm_head"] @ norm(state + w["down"] @ (gate * (1 + np.tanh(gate / 2)) / 2 * up), "norm")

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
