import torch

torch.set_num_threads(1)  # eager runs in forked children, and tests run side by side
