"""Trains a small network, fed by a DataLoader's workers, and waits in the middle of an epoch."""

import json
import signal

import torch
from torch import nn

torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(4096, 3, 32, 32), torch.randint(10, (4096,)))
model = nn.Sequential(
    nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(3600, 512), nn.ReLU(), nn.Linear(512, 10)
)
optimizer = torch.optim.Adam(model.parameters())
for step, (images, labels) in enumerate(torch.utils.data.DataLoader(data, 64, shuffle=True, num_workers=2)):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    if step == 20:
        parameters = sum(each.nbytes for each in model.parameters())
        print(json.dumps({"dataset": data.tensors[0].nbytes, "parameters": parameters}), flush=True)
        signal.pause()
