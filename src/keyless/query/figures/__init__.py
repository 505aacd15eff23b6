"""The kinds of figure beyond shares and means."""
