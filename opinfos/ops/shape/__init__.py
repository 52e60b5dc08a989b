"""Views, copies and other operators that move elements."""
