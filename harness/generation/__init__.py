"""From decorators and checks to tests."""
