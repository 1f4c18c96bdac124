"""Filter banks for images and sounds."""
