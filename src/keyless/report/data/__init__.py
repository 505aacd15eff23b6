"""Everything that a report or a picture of a model shows, worked out as plain data."""
