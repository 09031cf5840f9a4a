"""Trains a small net on spectra, with DataLoader workers. Its argument is the device."""

import sys

import torch

device = sys.argv[1]
torch.manual_seed(0)
waves = torch.randn(512, 1, 64)
data = torch.utils.data.TensorDataset(waves, (waves.square().mean((1, 2)) > 1).long())
layers = [torch.nn.Conv1d(1, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(248, 2)]
net = torch.nn.Sequential(*layers).to(device)
optimizer = torch.optim.Adam(net.parameters(), 3e-3)
losses = []
for _ in range(4):
    for batch, labels in torch.utils.data.DataLoader(data, 32, num_workers=2):
        spectrum = torch.fft.rfft(batch.to(device), norm="ortho").abs()
        loss = torch.nn.functional.cross_entropy(net(spectrum), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
assert sum(losses[-16:]) < sum(losses[:16])
