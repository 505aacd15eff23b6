"""The release, which a fit records."""

VERSION = "0.1.0"
