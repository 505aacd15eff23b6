"""Pages and pictures. They draw what they are given, and compute nothing."""
