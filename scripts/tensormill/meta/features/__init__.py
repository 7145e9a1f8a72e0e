"""From a raw dataset to its bylabel.pt: list, fetch the model, extract in shards, pack."""
