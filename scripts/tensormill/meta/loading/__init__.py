"""The datasets and loaders that training code imports.

Users may have pickled episodes and datasets, which name their classes by module.
"""
