"""The embedding's true size, from the header of local safetensors files."""

import re

import orjson

from audit.model.files import ModelFiles

_EMBEDDING = re.compile(
    r"(^|\.)(embed_tokens|wte|word_embeddings|shared|embed_in|tok_embeddings|tokens_embed)"
    r"(\.base_layer|\.modules_to_save)?\.weight$"
)
_OTHER_MODALITY = re.compile("vision|visual|audio|speech|t2u|codec|depth")
_MAX_HEADER_BYTES = 100 << 20


def stored_embedding_rows(files: ModelFiles) -> tuple[int, str] | None:
    for folder in files.folders:
        found: list[tuple[bool, int, str]] = []
        for path in sorted(folder.glob("*.safetensors")):
            try:
                with path.open("rb") as stream:
                    size = int.from_bytes(stream.read(8), "little")
                    header = orjson.loads(stream.read(size)) if size < _MAX_HEADER_BYTES else {}
            except (OSError, ValueError):
                continue  # A pointer file or a partial download: config.json still has an answer.
            found += [
                ("decoder" in name, tensor["shape"][0], f"rows of {name} in {path.name}")
                for name, tensor in header.items()
                if _EMBEDDING.search(name) and not _OTHER_MODALITY.search(name) and len(tensor["shape"]) == 2
            ]
        if found:
            return min(found)[1:]
    return None
