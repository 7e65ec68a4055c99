"""The hub's models that the tests use, each at a commit, since a test depends on what the files hold."""

SMOLLM2 = {"hf": "HuggingFaceTB/SmolLM2-135M-Instruct", "revision": "12fd25f77366fa6b3b4b768ec3050bf629380bac"}
SMOLLM3 = {"hf": "HuggingFaceTB/SmolLM3-3B", "revision": "fcdab600285a1a9288ed2b08a38e2499bb9cca79"}
SMOLLM2_BASE = {"hf": "HuggingFaceTB/SmolLM2-135M", "revision": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"}
SMOLVLM = {"hf": "HuggingFaceTB/SmolVLM-256M-Instruct", "revision": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3"}
GRANITE = {"hf": "ibm-granite/granite-4.0-350m", "revision": "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"}
GPT2 = {"hf": "openai-community/gpt2", "revision": "607a30d783dfa663caf39e06633721c8d4cfcd7e"}
T5 = {"hf": "google-t5/t5-small", "revision": "df1b051c49625cf57a3d0d8d3863ed4d13564fe4"}
BERT = {"hf": "google-bert/bert-base-uncased", "revision": "86b5e0934494bd15c9632b12f734a8a67f723594"}
BART = {"hf": "facebook/bart-large-cnn", "revision": "37f520fa929c961707657b28798b30c003dd100b"}


def named(model):
    """As a command takes it."""
    return model["hf"], "--revision", model["revision"]
