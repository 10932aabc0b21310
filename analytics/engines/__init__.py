"""What runs SQL over the archive, and the views that it offers."""
