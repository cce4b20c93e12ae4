"""The Python functions of the `flat-map` and `map-batches` jobs."""


def split_words(row):
    for word in row["text"].split():
        yield {"id": row["id"], "word": word}


def count_words(table):
    import pyarrow as pa

    return pa.table({"id": table["id"], "words": [len(text.split()) for text in table["text"].to_pylist()]})
