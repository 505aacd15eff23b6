"""The release, which a fit records."""

VERSION = "0.4.0"
