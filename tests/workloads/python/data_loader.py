#!/usr/bin/env python3
"""A PyTorch DataLoader whose dataset is a list of dicts, stopped near the end of its first epoch."""

import argparse
import ctypes
import signal

import torch
import truth

PR_SET_PDEATHSIG = 1

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rows", nargs="?", type=int, default=600_000)
parser.add_argument("--workers", type=int, default=3)
args = parser.parse_args()


class Annotations(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = [{"path": "images/%09d.jpg" % i, "label": 1000 + i} for i in range(args.rows)]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]["label"] + len(self.rows[index]["path"])


def end_with_parent(_):
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


loader = torch.utils.data.DataLoader(
    Annotations(), batch_size=1000, shuffle=True, num_workers=args.workers, worker_init_fn=end_with_parent
)
truth.collector = lambda: None  # a census would write to every object
for step, _ in enumerate(loader):
    if step == len(loader) - 20:
        truth.stop("data_loader", ["fork-copy-on-write"], workers=args.workers)
