"""The version of dist_prep. It has a module of its own, so that no layer imports the root."""

VERSION = "0.4.0"
