"""Model bundles: the manifest format, inference sessions for their networks, and the writer."""
