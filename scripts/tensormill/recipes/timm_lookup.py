"""Asking timm for a model's data settings. No model is built and no weights are downloaded."""

from typing import Any

import timm
from timm.data import resolve_data_config
from timm.models import get_pretrained_cfg

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean


def timm_settings(name: str, test_size: bool) -> dict[str, Any]:
    pretrained = pretrained_config(name)
    settings = resolve_data_config(pretrained_cfg=pretrained, use_test_size=test_size)
    return {**settings, "timm": timm.__version__}


def pretrained_config(name: str) -> dict[str, Any]:
    try:
        found = get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        found = None
    if found is None:
        remedy = did_you_mean(name, timm.list_pretrained()) or " timm.list_pretrained() lists them."
        raise UserError(f"timm {timm.__version__} has no model '{name}'.{remedy}")
    return dict(found.to_dict())
