"""Backbones, and the trunk and branch into which a network is split."""
