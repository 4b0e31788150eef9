"""Graph to graph passes, and the fusion of nodes into loops that the kernel backends share."""
