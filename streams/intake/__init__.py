"""From bytes and files to checked columns."""
