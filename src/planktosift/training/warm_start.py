"""Initialising a network from a trained one whose classes may differ."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from planktosift.training.hardware import Hardware
from planktosift.training.inference import compute_outputs
from planktosift.training.networks.network import Network
from planktosift.training.trainer import Examples

MAX_EXAMPLES_PER_CLASS = 32
# Relative to the mean of the Gram matrix's diagonal.
RIDGE_PENALTY = 0.05


@torch.no_grad()
def warm_start_network(
    network: Network,
    classes: Sequence[str],
    *,
    weights: Mapping[str, Tensor],
    old_classes: Sequence[str],
    examples: Examples,
    hardware: Hardware,
) -> None:
    """Load `weights` into `network`, matching `old_classes` to `classes` by name, and fit the new classes' outputs.

    A randomly initialised output would need most of a short round to converge. Each is therefore fitted on `examples`
    by ridge regression. Its target is the mean logit, plus the median margin of the top logit on the class's images.
    """
    old_indices = torch.tensor([old_classes.index(name) if name in old_classes else -1 for name in classes])
    head_prefixes = tuple(f"{prefix}head." for prefix in network.members)
    network.load_state_dict(
        {key: value[old_indices] if key.startswith(head_prefixes) else value for key, value in weights.items()}
    )
    new_classes = (old_indices < 0).nonzero()[:, 0]
    if not len(new_classes):
        return
    labels = torch.from_numpy(examples.labels)
    indices = torch.cat([(labels == label).nonzero()[:MAX_EXAMPLES_PER_CLASS, 0] for label in range(len(classes))])
    for member in network.members.values():
        outputs = compute_outputs(member, examples.images, examples.rows[indices.numpy()], hardware, single_pass=True)
        features, logits = map(torch.from_numpy, outputs)
        mean_logit = logits.mean(1, keepdim=True)
        margin = (logits.amax(1, keepdim=True) - mean_logit).median()
        targets = (mean_logit + margin * (labels[indices, None] == new_classes)).double()
        inputs = torch.cat([features, torch.ones_like(mean_logit)], 1).double()
        gram = inputs.T @ inputs
        gram += RIDGE_PENALTY * gram.diagonal().mean() * torch.eye(len(gram))
        coefficients = torch.linalg.solve(gram, inputs.T @ targets).T
        head = member.cpu().head
        head.weight[new_classes] = coefficients[:, :-1].float()
        head.bias[new_classes] = coefficients[:, -1].float()
