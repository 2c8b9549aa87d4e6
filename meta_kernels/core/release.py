"""The installed release of torch. Where eager changed after 2.13, a rule follows the release that is installed."""

import torch

SINCE_2_14 = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 14)
