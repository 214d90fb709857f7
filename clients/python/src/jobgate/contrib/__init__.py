"""Jobgate with other frameworks. Each subpackage imports its framework, and nothing imports it unasked."""
