"""An engine that does what a real one will not do on demand."""

import os
import signal
import sys

from tokparity.backends.engines.tokenizers import Tokenizers


class Misbehaving(Tokenizers):
    def encode(self, texts, wrap):
        for text in texts:
            if "ABORT" in text:
                print("assertion failed", file=sys.stderr, flush=True)
                os.abort()
            if "SEGFAULT" in text:
                os.kill(os.getpid(), signal.SIGSEGV)
            if "RAISE" in text:
                raise ValueError("bad text")
            while "HANG" in text:
                pass
        print("noise on standard output")
        results = super().encode(texts, wrap)
        if any("SILENT" in text for text in texts):
            return []
        # Differs only where two words are joined, as they are in a pack.
        return [ids[1:] if "left\nright" in text else ids for text, ids in zip(texts, results, strict=True)]
