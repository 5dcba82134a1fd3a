"""The margin loss, which separates new images from the old classes (ERDIL Eq. 6)."""

import torch.nn.functional as F
from torch import Tensor


def compute_margin_loss(
    features: Tensor, proxies: Tensor, negatives: Tensor, *, margin: float, negative_count: int
) -> Tensor:
    """Return the mean of max(0, `margin` - cos(feature, proxy) + cos(feature, negative)).

    features: (n, d). proxies: (n, d) the proxy of each feature's class.
    negatives: (m, d); each feature is paired with the `negative_count` nearest.
    The loss is 0 if n or m is. LUCIR's ranking loss is this with new proxies as the negatives.
    """
    features = F.normalize(features)
    positive_cosines = (features * F.normalize(proxies)).sum(1, keepdim=True)
    cosines = features @ F.normalize(negatives).T
    negative_cosines = cosines.topk(min(negative_count, len(negatives))).values
    hinge = F.relu(margin - positive_cosines + negative_cosines)
    return hinge.sum() / max(hinge.numel(), 1)
