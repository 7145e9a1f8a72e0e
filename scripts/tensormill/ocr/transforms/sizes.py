"""Whether the network can take images of the size that the transforms make."""

from tensormill.core.errors import UserError
from tensormill.ocr.backbones import heights_taken
from tensormill.ocr.configs.document import Document, lookup, networks
from tensormill.ocr.configs.splits import transforms_of
from tensormill.ocr.findings import Findings
from tensormill.ocr.time_steps import image_shape, resizing
from tensormill.ocr.transforms.catalog import PAGE_CROPS, Transforms

_PYRAMIDS = ("DBFPN", "RSEFPN", "LKPAN")  # which add maps of 1/4 to 1/32 of a page
_PAGE_STRIDE, _FINEST_STRIDE = 32, 4
_SVTR_WIDTH = 256  # the default of its last embed_dim


def check_sizes(document: Document, split: str, findings: Findings) -> None:
    transforms = transforms_of(document, split)
    if resizing(transforms):
        _require_channels_first(transforms, split, findings)
    for network in networks(document).values():
        _check_heights(network, _heights(document, split, transforms), split)
        if lookup(network, "Neck", "name") in _PYRAMIDS:
            _check_page(transforms, split)


def mend_unpooled_svtr(document: Document, findings: Findings) -> None:
    """Without its last stage, SVTRNet gives a sequence, and MultiHead must make an image of it."""
    for prefix, network in networks(document).items():
        backbone, head = network.get("Backbone"), network.get("Head")
        is_pair = (lookup(backbone, "name"), lookup(head, "name")) == ("SVTRNet", "MultiHead")
        if not is_pair or lookup(backbone, "last_stage") is not False or lookup(head, "use_pool"):
            continue
        width = lookup(backbone, "embed_dim", 2) or _SVTR_WIDTH
        remedy = f"{prefix}Head.use_pool is true, and {prefix}Backbone.out_channels is {width}"
        findings.error(
            "config",
            f"{prefix}Backbone has no last_stage, so its output does not fit MultiHead, and "
            f"training stops at its first step. It fits if {remedy}.",
            remedy,
        )
        network["Head"]["use_pool"], network["Backbone"]["out_channels"] = True, width


def _require_channels_first(transforms: Transforms, split: str, findings: Findings) -> None:
    shape = image_shape(transforms)
    if shape and shape[0] in (1, 3):
        return
    message = (
        f"{split}: image_shape is {resizing(transforms).get('image_shape')!r:.60}, and resizing "
        "takes channels, height and width, such as [3, 48, 320]."
    )
    if not shape or shape[2] not in (1, 3):
        raise UserError(message)
    shape.insert(0, shape.pop())  # it was in RecConAug's order
    findings.error("config", message, f"{split}'s image_shape is {shape}")


def _heights(document: Document, split: str, transforms: Transforms) -> dict[int, str]:
    """Each with the key that sets it."""
    sampler = lookup(document, split, "sampler") if split == "Train" else None
    if not isinstance(scales := lookup(sampler, "scales"), list):
        shape = image_shape(transforms)
        return {shape[1]: "image_shape"} if shape else {}
    step = lookup(sampler, "divided_factor", 1) or 16
    heights = (lookup(one, 1) if isinstance(one, list) else one for one in scales)
    return {h // step * step: "sampler.scales" for h in heights if type(h) is type(step) is int}


def _check_heights(network: Document, heights: dict[int, str], split: str) -> None:
    if (taken := heights_taken(network, split == "Train")) is None:
        return
    for height, key in heights.items():
        if height not in taken:
            span = f"{taken[0]} to {taken[-1]}" if taken[0] > 1 else f"at most {taken[-1]}"
            when = "first step" if split == "Train" else "first evaluation"
            raise UserError(
                f"{split}: {key} makes images {height:,} high, and {network['Backbone']['name']} "
                f"takes {span}, as it must reduce them to one row. "
                f"Training stops at its {when}. Use the height of the pretrained weights: 48 for "
                "PP-OCRv3 and later, and 32 before."
            )


def _check_page(transforms: Transforms, split: str) -> None:
    # A loss compares maps of the image's size. In evaluation the pyramid's levels need only match.
    slack = 0 if split == "Train" else _FINEST_STRIDE - 1
    for name, key in (
        *((crop, "size") for crop in PAGE_CROPS),
        ("DetResizeForTest", "image_shape"),
    ):
        if not isinstance(size := lookup(transforms, name, key), list):
            continue
        sides = size[:1] if key == "image_shape" and transforms[name].get("keep_ratio") else size
        if any(type(side) is int and -side % _PAGE_STRIDE > slack for side in sides):
            raise UserError(
                f"{split}: {name}'s {key} is {size}, at which the detector's feature maps do not "
                f"line up, so training stops. Make each side a multiple of {_PAGE_STRIDE}."
            )
