"""The time and memory measurements of `sdpose benchmark`."""
