"""The part of Braid that runs Hugging Face tokenizers. It is internal: `braid` starts it."""
