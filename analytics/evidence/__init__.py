"""Evidence bundles: a zip file that an auditor checks offline. docs/reference/format.md specifies it."""
