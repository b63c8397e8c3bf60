"""From a file or arguments to checked policies, environments and grid axes."""
