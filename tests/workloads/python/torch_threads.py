#!/usr/bin/env python3
"""Crashes in torch's C++ while N other threads wait, half of them in a hook that torch's autograd called."""

import os
import sys
import threading

import torch

count = int(sys.argv[1])
started, never = threading.Barrier(count + 1), threading.Event()


def wait(_=None):
    started.wait()
    never.wait()


def wait_in_autograd():
    weight = torch.ones(4, requires_grad=True)
    weight.register_hook(wait)
    weight.sum().backward()


torch.set_num_threads(1)
for number in range(count):
    threading.Thread(target=wait_in_autograd if number % 2 else wait, daemon=True).start()
started.wait()
never.wait(1)
with open(os.environ["TRUTH"], "w") as file:
    file.write("{}")
storage = torch._C._construct_storage_from_data_pointer(16, torch.device("cpu"), 64)
torch.empty(0).set_(storage).sum()
