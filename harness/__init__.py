"""How tests are made: decorators, generator, checks, expectations and the pytest plugin."""
