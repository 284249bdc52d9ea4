"""The files of a model in transformers' format, in a folder or on the Hugging Face Hub."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor


class Pretrained:
    """A file that is on disk is used as it is, so that nothing waits on the network."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.config = self.json("config.json")

    def find(self, *names: str) -> Path:
        """The first of these files that the model has, downloaded if none of them is on disk."""
        if path := next(filter(None, map(self._on_disk, names)), None):
            return path
        if not Path(self.source).is_dir():
            from huggingface_hub import errors, hf_hub_download

            for name in names:
                try:
                    return Path(hf_hub_download(self.source, name))
                except errors.RemoteEntryNotFoundError:
                    continue
        raise FileNotFoundError(f"it has no {names[0]}")

    def json(self, name: str) -> dict[str, Any]:
        return json.loads(self.find(name).read_bytes())

    def image_processor(self) -> dict[str, Any]:
        """The settings for photos, which transformers 5 saves inside those of the processor."""
        config = json.loads(
            self.find("preprocessor_config.json", "processor_config.json").read_bytes()
        )
        return config.get("image_processor", config)

    def tensors(self, prefix: str = "") -> dict[str, Tensor]:
        """The float32 tensors under a prefix, without it. They are read from disk when used."""
        found = {}
        for path in self._weight_files():
            with safe_open(path, "pt") as file:
                for name in filter(lambda name: name.startswith(prefix), _weight_names(file)):
                    found[name.removeprefix(prefix)] = file.get_tensor(name).float()
        return found

    def each_tensor(self) -> Iterator[Tensor]:
        """Every tensor in turn. Each is mapped on its own, so none stays in memory."""
        for path in self._weight_files():
            for name in _weight_names(safe_open(path, "pt")):
                yield safe_open(path, "pt").get_tensor(name)

    def _weight_files(self) -> list[Path]:
        found = self.find("model.safetensors", "model.safetensors.index.json")
        if found.suffix != ".json":
            return [found]
        shards = set(json.loads(found.read_bytes())["weight_map"].values())
        return [self.find(Path(shard).name) for shard in sorted(shards)]

    def _on_disk(self, name: str) -> Path | None:
        if Path(self.source).is_dir():
            path = Path(self.source, name)
            return path if path.is_file() else None
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(self.source, name)
        return Path(cached) if isinstance(cached, str) else None


def _weight_names(file: Any) -> list[str]:
    """Old releases of transformers also saved the positions 0, 1, 2..., which are not weights."""
    names = file.keys()
    return [name for name in names if not name.endswith("position_ids")]
