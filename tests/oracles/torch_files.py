"""Files that torch and safetensors saved, with what they hold, and what torch loads of ours."""

import argparse
import hashlib
from pathlib import Path

import torch
from safetensors.torch import save_file

TYPES = "float16 bfloat16 float32 float64 complex64 bool int8 int16 int32 int64 uint8"
UNTYPED = "uint16 uint32 uint64 float8_e5m2 float8_e4m3fn"


def all_facts(tensors):
    def facts(tensor):
        flat = tensor.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
        digest = hashlib.sha256(flat.view(torch.uint8).numpy().tobytes()).hexdigest()
        return [str(tensor.dtype).removeprefix("torch."), str(list(tensor.shape)), digest]

    return {name: facts(tensor) for name, tensor in tensors.items()}


def save_files(folder):
    torch.manual_seed(0)
    old = {name: (torch.rand(3, 5) * 50).to(getattr(torch, name)) for name in TYPES.split()}
    old |= {"scalar": torch.tensor(1.5), "none": torch.zeros(0, 4), "big": torch.randn(700, 500)}
    plain = old | {n: (torch.rand(7) * 50).to(getattr(torch, n)) for n in UNTYPED.split()}
    views = {
        "turned": plain["big"].T,
        "part": plain["big"][5:9, ::3],
        "tail": plain["uint16"][2:],
        "parameter": torch.nn.Parameter(torch.randn(2)),
    }
    torch.save(plain | views, folder / "new.pt")
    torch.save(old, folder / "old.pth.tar", _use_new_zipfile_serialization=False)
    save_file(plain, folder / "all.safetensors")

    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
    average = torch.optim.swa_utils.AveragedModel(model, use_buffers=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    model(torch.randn(2, 3, 5, 5)).pow(3).sum().backward()
    optimizer.step()
    training = {
        "state_dict": model.state_dict(),
        "state_dict_ema": average.module.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict(),
        "args": argparse.Namespace(data=Path("data")),
        "epoch": 3,
    }
    torch.save(training, folder / "training.ckpt")
    torch.save(model, folder / "whole.pt")
    torch.jit.trace(model[0], torch.randn(1, 3, 5, 5)).save(folder / "script.pt")
    return {
        "new.pt": all_facts(plain | views),
        "old.pth.tar": all_facts(old),
        "all.safetensors": all_facts(plain),
        "trained": all_facts(training["state_dict"]),
        "averaged": all_facts(training["state_dict_ema"]),
    }


def load_ours(path):
    return [all_facts(torch.load(path)), all_facts(torch.load(path, mmap=True))]
