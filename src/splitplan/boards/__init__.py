"""Setting boards up over SSH, and saying what keeps one from taking part."""
