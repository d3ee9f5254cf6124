"""Train your own PyTorch model on your own dataset, across ten vehicles, privately.

Prints an accuracy of about 0.9, the guarantee, and where the results are.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset, random_split

from wayside import federate

digits = load_digits()  # the UCI handwritten digits, which come with scikit-learn
records = TensorDataset(torch.tensor(digits.data / 16).float(), torch.tensor(digits.target))
private, public_test = random_split(records, [0.8, 0.2])

model = nn.Sequential(nn.LayerNorm(64, elementwise_affine=False), nn.Linear(64, 10))
result = federate(
    overrides={"privacy.epsilon": 4.0, "privacy.noise": "shared"},
    model=model,
    data=(private, public_test),
)

print(f"Accuracy: {result.summary['accuracy']:.2f}")
print(result.summary["guarantee"])
print(f"Results: {result.folder}")
