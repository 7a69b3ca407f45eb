"""Keep the best of some overlapping boxes, on the GPU if there is one."""

import torch
from torchvision.ops import nms
from tqdm import tqdm

device = "cuda" if torch.cuda.is_available() else "cpu"
boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], device=device)
scores = torch.tensor([0.9, 0.8, 0.7], device=device)
for threshold in tqdm([0.5, 0.9], disable=None):
    print(f"On {device}, at {threshold}: boxes {nms(boxes, scores, threshold).tolist()}")
