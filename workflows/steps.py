"""The Python steps of the examples."""

import re


def words(row):
    for position, word in enumerate(re.findall(r"\w+", row["text"].lower())):
        yield {"id": row["id"], "position": position, "word": word}


class Chunker:
    """Built once in each worker, so this is the place to load a tokenizer or a model."""

    def __init__(self):
        self.size, self.overlap = 20, 5

    def __call__(self, document):
        tokens = document["content"].split()
        for number, start in enumerate(range(0, max(1, len(tokens) - self.overlap), self.size - self.overlap)):
            yield {"path": document["path"], "chunk": number, "text": " ".join(tokens[start : start + self.size])}
