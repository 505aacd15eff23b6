"""The release, which a fit records."""

VERSION = "0.2.0"
