#!/usr/bin/env python3
"""An ordinary small job: prepares a table with pandas, and trains a network on it with torch."""

import numpy as np
import pandas as pd
import torch
import truth

ROWS, FEATURES, HIDDEN = 200_000, 32, 1024

random = np.random.default_rng(0)
table = pd.DataFrame(random.normal(size=(ROWS, FEATURES)).astype(np.float32))
table["user"] = [f"user-{number % 5000}" for number in range(ROWS)]
means = table.groupby("user").mean()
features = torch.tensor(table.drop(columns="user").to_numpy())
batches = features.split(1000)  # views

model = torch.nn.Sequential(torch.nn.Linear(FEATURES, HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, 1))
optimizer = torch.optim.Adam(model.parameters())
for batch in batches[:20]:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()

halves = [torch.ones(2, 3, 4, 5, 6, 7, dtype=torch.bfloat16) for _ in range(9)]
lent = np.ones((300, 301), np.int16)
borrowed = torch.from_numpy(lent)

truth.stop("torch_and_pandas", [], features=list(features.shape), weights=[HIDDEN, FEATURES])
