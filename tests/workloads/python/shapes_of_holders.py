#!/usr/bin/env python3
"""Memory held in several ways at once. With --torch, tensors too, whose storage only C++ code points to."""

import ctypes
import sys

import truth


class Link:
    def __init__(self, following):
        self.payload, self.following = bytes(1000), following


class Record:
    def __init__(self):
        self.payload = bytes(5000)


class Service:
    def __init__(self):
        self.inbox = [bytes(10_000) for _ in range(2000)]
        self.outbox = {f"private-key-{number}": bytes(10_000) for number in range(1500)}


def chain(length):
    head = None
    for _ in range(length):
        head = Link(head)
    return head


def share(count):
    records = [Record() for _ in range(count)]
    return records, set(records)


SERVICE = Service()
CHAIN = chain(10_000)
STALE = ctypes.c_void_p(id(CHAIN.following.following))  # a word that looks like a reference, and is none
BY_AGE, BY_IDENTITY = share(1000)
COPIES = ["repeated private text " * repeats for repeats in [20] * 10_000]
if "--torch" in sys.argv:
    import torch

    LOSSES = [torch.ones(25_000) for _ in range(1000)]
truth.stop("shapes_of_holders", [])
