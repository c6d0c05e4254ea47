"""Models as text, as pictures, and as Python source."""
