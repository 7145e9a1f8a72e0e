"""Texts to tensors: tables, SQuAD's questions and CoNLL's sentences."""
