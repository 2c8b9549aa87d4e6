"""The script of the README and of run.md. It has two faults, and neither shows in its first hundred steps."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=64)
size = parser.parse_args().batch_size

data = TensorDataset(torch.zeros(3, 224, 224).expand(6401, -1, -1, -1), torch.randint(10, (6401,)))
features = [nn.Conv2d(3, 128, 3), nn.ReLU(), nn.Conv2d(128, 128, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
model = nn.Sequential(*features, nn.BatchNorm1d(128), nn.Linear(128, 10)).cuda()
optimizer = torch.optim.AdamW(model.parameters())

for images, labels in DataLoader(data, size):
    loss = nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

model.eval()
scores = [model(images.cuda()) for images, _ in DataLoader(data, size)]
torch.save(model.state_dict(), "model.pt")
