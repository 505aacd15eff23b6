"""Making tables agree: from what they hold to one codebook and rows of codes."""
